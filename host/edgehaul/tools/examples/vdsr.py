"""VDSR, the super-resolution network, as Arm Compute Library's example builds it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgehaul.common.paths import StrPath, require_output_file
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.options import LAYOUTS
from edgehaul.samples import ImageOptions, Samples
from edgehaul.samples.load import load_samples
from edgehaul.state.scratch import scratch_folder
from edgehaul.tools import model_files
from edgehaul_core import __version__
from edgehaul_core.errors import InvalidInputError, NotFoundError, StorageError, UsageError
from edgehaul_core.files import replacing
from edgehaul_core.suggestions import chosen_from
from edgehaul_core.tensors import Array, Tensors

if TYPE_CHECKING:
    import onnx

WEIGHTS_LAYOUTS = ("oihw", "ohwi", "hwio")
QUANTIZATION_OF = {"f32": None, "f16": "fp16", "qasymm8": "static"}
MIN_SNR_DB = 45.0
"""The output is mostly the input, so at the compiler's usual 26 dB the noise would outweigh the added detail."""

# Shapes are OIHW. Arm's numbering has no conv19.
_LAYERS = {"conv0": (64, 1, 3, 3), **{f"conv{n}": (64, 64, 3, 3) for n in range(1, 19)}, "conv20": (1, 64, 3, 3)}
_FILES = "conv0_w.npy to conv18_w.npy and conv20_w.npy, and the same with _b"
_SAMPLE_SIDE = 48


@dataclass(frozen=True, kw_only=True)
class VdsrOptions:
    """Each field has the meaning of the flag of its name, in docs/vdsr.md. A size of None is free."""

    weights: StrPath | None = None
    weights_layout: str = "oihw"
    image_width: int | None = None
    image_height: int | None = None
    batch: int = 1
    layout: str = "nchw"
    type: str = "f32"
    final_relu: bool = False
    calibration: Samples | None = None

    def validated(self) -> VdsrOptions:
        """The same options in one spelling. Raises UsageError."""
        options = replace(
            self,
            weights_layout=chosen_from(WEIGHTS_LAYOUTS, self.weights_layout, "weights layout"),
            layout=chosen_from(LAYOUTS, self.layout, "layout"),
            type=chosen_from(tuple(QUANTIZATION_OF), self.type, "type"),
        )
        sizes = {"--image-width": self.image_width, "--image-height": self.image_height, "--batch": self.batch}
        for flag, size in sizes.items():
            if size is not None and not 0 < size < 2**31:
                raise UsageError(f"{flag} is {size}, and must be from 1 to {2**31 - 1}")
        if self.calibration is not None and options.type != "qasymm8":
            raise UsageError("--calibration needs --type qasymm8")
        if self.weights is None and options.weights_layout != "oihw":
            raise UsageError("--weights-layout needs --weights")
        return options


@dataclass(frozen=True)
class VdsrReport:
    """`shape` is that of both `x` and `y`. `compilation` is None where the compiler was not needed."""

    output: str
    size_bytes: int
    shape: tuple[int | str, ...]
    layout: str
    type: str
    random_weights: bool
    warnings: tuple[str, ...]
    compilation: CompileReport | None


def build_vdsr(output: StrPath, options: VdsrOptions | None = None) -> VdsrReport:
    """Write the network as an ONNX file, whole or not at all. Equal options and weights give equal bytes."""
    path, options = Path(output), (options or VdsrOptions()).validated()
    if path.suffix.lower() in (".ort", ".om", ".tflite"):
        raise UsageError("the example is written as ONNX", hint=f"Then run `deploy compile FILE -o {path}`.")
    require_output_file(path)

    is_random = options.weights is None
    weights = _random_weights() if options.weights is None else _read_weights(Path(options.weights), options)
    model, compilation = _network(weights, options.final_relu), None
    if options.layout != "nchw" or options.type != "f32":
        model, compilation = _compiled(model, options)
    plane = (options.image_height or "height", options.image_width or "width")
    shape = (options.batch, 1, *plane) if options.layout == "nchw" else (options.batch, *plane, 1)
    _label(model, shape, is_random)
    try:
        with replacing(path) as draft:
            size_bytes = draft.write_bytes(model.SerializeToString())
    except OSError as error:
        raise StorageError(
            f"{path} cannot be written: {error.strerror}", hint="Choose a folder that is writable and has room."
        ) from error

    warnings = []
    if is_random:
        warnings.append("the weights are random, so this model is for timing only; give trained ones with --weights")
    if options.type == "qasymm8" and options.calibration is None:
        warnings.append("calibrated on generated pictures; give real ones with --calibration")
    compilation = compilation and replace(compilation, output=str(path))
    return VdsrReport(
        str(path), size_bytes, shape, options.layout, options.type, is_random, tuple(warnings), compilation
    )


def _random_weights() -> dict[str, Array]:
    """Scaled so that values neither die out nor overflow on their way, and the residual stays small."""
    random, weights = np.random.default_rng(0), {}
    for layer, shape in _LAYERS.items():
        deviation = math.sqrt(2 / math.prod(shape[1:])) * (0.05 if shape[0] == 1 else 1)
        weights[f"{layer}_w"] = random.normal(0, deviation, shape).astype(np.float32)
        weights[f"{layer}_b"] = np.zeros(shape[0], np.float32)
    return weights


def _read_weights(folder: Path, options: VdsrOptions) -> dict[str, Array]:
    if not folder.is_dir():
        raise NotFoundError(f"there is no folder {folder}", hint=f"--weights takes a folder with {_FILES}.")
    names = [f"{layer}_{kind}.npy" for layer in _LAYERS for kind in "wb"]
    if missing := [name for name in names if not (folder / name).exists()]:
        more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
        raise NotFoundError(f"{folder} lacks {', '.join(missing[:3])}{more}", hint=f"It must hold {_FILES}.")
    weights, layout = {}, options.weights_layout
    for layer, shape in _LAYERS.items():
        shapes = {name: tuple(shape["oihw".index(axis)] for axis in name) for name in WEIGHTS_LAYOUTS}
        kernel, bias = (_read_array(folder / f"{layer}_{kind}.npy") for kind in "wb")
        if kernel.shape != shapes[layout]:
            fitting = [name for name in shapes if shapes[name] == kernel.shape]
            raise InvalidInputError(
                f"{folder / layer}_w.npy has shape {kernel.shape}, and {layout.upper()} needs {shapes[layout]}",
                hint=f"That shape suits --weights-layout {fitting[0]}." if fitting else "These are not VDSR's weights.",
            )
        if bias.shape != shape[:1]:
            raise InvalidInputError(f"{folder / layer}_b.npy has shape {bias.shape}, and must have {shape[:1]}")
        weights[f"{layer}_w"] = kernel.transpose([layout.index(axis) for axis in "oihw"])
        weights[f"{layer}_b"] = bias
    return weights


def _read_array(path: Path) -> Array:
    array = next(load_samples(path)).content if path.is_file() else None
    if not isinstance(array, np.ndarray):
        raise InvalidInputError(f"{path} is not an .npy file")
    if array.dtype.kind != "f":
        raise InvalidInputError(f"{path} holds {array.dtype}", hint="Give floats; --type qasymm8 quantizes them.")
    with np.errstate(over="ignore"):
        array = array.astype(np.float32)
    if not np.isfinite(array).all():
        raise InvalidInputError(f"{path} holds values that are NaN or infinite in float32")
    return array


def _network(weights: Tensors, final_relu: bool) -> onnx.ModelProto:
    """Float32 and NCHW, with free sizes."""
    from onnx import TensorProto, helper, numpy_helper

    nodes, value = [], "x"
    for layer in _LAYERS:
        inputs, value = [value, f"{layer}_w", f"{layer}_b"], layer
        nodes.append(helper.make_node("Conv", inputs, [value], layer, kernel_shape=[3, 3], pads=[1] * 4))
        if layer != "conv20" or final_relu:
            value = f"{layer}_relu"
            nodes.append(helper.make_node("Relu", [layer], [value], value))
    nodes.append(helper.make_node("Add", [value, "x"], ["y"], "add"))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 1, "height", "width"]) for name in "xy")
    initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    return helper.make_model(
        helper.make_graph(nodes, "vdsr", [x], [y], initializers),
        ir_version=7,
        opset_imports=[helper.make_opsetid("", 13)],
        producer_name="edgehaul",
        producer_version=__version__,
    )


def _compiled(model: onnx.ModelProto, options: VdsrOptions) -> tuple[onnx.ModelProto, CompileReport]:
    """Sizes are still free here, so the work does not grow with the size that was asked for."""
    import onnx

    compiling = CompileOptions(layout=options.layout, quantize=QUANTIZATION_OF[options.type])
    inputs: Samples = _pictures(2, seed=1)
    if options.type == "qasymm8":
        calibration = _pictures(8, seed=0) if options.calibration is None else options.calibration
        inputs = inputs if options.calibration is None else calibration
        # A model for timing has no accuracy to keep, and layers left in float would distort the timing.
        budget = None if options.weights is None else MIN_SNR_DB
        compiling = replace(compiling, calibration=calibration, min_snr_db=budget)
    with scratch_folder() as folder:
        source, result = folder / "vdsr.onnx", folder / "compiled.onnx"
        onnx.save(model, source)
        report = model_files.compile(source, result, compiling, inputs=inputs, images=ImageOptions(std=(1.0,)))
        return onnx.load(result), report


def _pictures(count: int, seed: int) -> list[Tensors]:
    """Overlapping discs within luma's range, blurred as bicubic enlargement blurs. Noise would give other ranges."""
    from PIL import Image

    random, side = np.random.default_rng(seed), _SAMPLE_SIDE
    rows, columns = np.mgrid[:side, :side]
    samples: list[Tensors] = []
    for index in range(count):
        scene = np.full((side, side), 0.5, np.float32)
        for row, column, radius, shade in random.random((12, 4)):
            scene[np.hypot(rows - row * side, columns - column * side) < radius * side / 3] = (16 + 219 * shade) / 255
        small = side // (2 + index % 3)
        picture = Image.fromarray(scene).resize((small, small), Image.Resampling.BICUBIC)
        samples.append({"x": np.array(picture.resize((side, side), Image.Resampling.BICUBIC))[None, None]})
    return samples


def _label(model: onnx.ModelProto, shape: tuple[int | str, ...], is_random: bool) -> None:
    """Declare the sizes, on which no node depends, and where the weights came from."""
    from onnx import helper

    for value in (*model.graph.input, *model.graph.output):
        value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    del model.graph.value_info[:]
    model.metadata_props.add(key="edgehaul.weights", value="random" if is_random else "given")
    model.doc_string = "VDSR with random weights, for timing only" if is_random else "VDSR"
