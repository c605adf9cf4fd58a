"""The inputs and outputs of an `.om` model, derived from its root graph as the vendor's loader does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Optional, cast

from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.om.dynamic_aipp import YUV420, picture_input, read_model_input
from edgehaul_core.formats.om.graph import Descriptor, ModelDef, Op
from edgehaul_core.tensors import Dimension, TensorSpec
from edgehaul_core.text import printable

_INPUT_OPS = frozenset(["Data", "AippData", "AnnData"])
GEAR_INPUT = "ascend_mbatch_shape_data"
AIPP_INPUT = "ascend_dynamic_aipp_data"
"""Starts the name of each input that carries dynamic AIPP's parameters."""
DYNAMIC_AIPP = "dynamic_aipp"
_GEAR_KINDS = {1: "batch", 2: "image_size", 3: "dims"}
_GEAR_OUTPUT = re.compile(r"-?[0-9]{1,18}(?:,-?[0-9]{1,18}){1,65}")
_UNKNOWN_RANK = [-2]
_AIPP_MODES = {1: "static_aipp", 2: DYNAMIC_AIPP}
_YUV420SP = 1
_GREEN_BY_U = {"bt601": -100, "bt601-full": -88, "bt709": -55, "bt709-full": -48}
"""The centre of each standard's matrix, in 256ths. It is in the same place whether the result is RGB or BGR."""
_IMAGE_FORMATS = {
    _YUV420SP: YUV420,
    2: "XRGB8888_U8",
    3: "RGB888_U8",
    4: "YUV400_U8",
    7: "ARGB8888_U8",
    8: "YUYV_U8",
    9: "YUV422SP_U8",
    10: "AYUV444_U8",
}


@dataclass(frozen=True)
class Aipp:
    """Image preprocessing that the chip applies to one input.

    `mode` is `static_aipp` or `dynamic_aipp`.
    `buffer_shape` is the shape of the bytes to send, which for YUV differs from the input's shape. For YUV420SP,
    `yuv_standard` is the one that the chip's matrix converts from, and `swaps_uv` means that it takes NV21, not NV12.
    Dynamic AIPP leaves the format open, so `image_format` is the one that Edgehaul sends, or None if none fits.
    `model_input` is then the tensor that the chip makes of the picture.
    """

    input: str
    mode: str
    image_format: Optional[str]
    width_pixels: Optional[int]
    height_pixels: Optional[int]
    buffer_shape: Optional[tuple[Dimension, ...]]
    yuv_standard: Optional[str] = None
    swaps_uv: bool = False
    model_input: Optional[TensorSpec] = None


@dataclass(frozen=True)
class Gears:
    """The fixed list of shapes that a model accepts.

    `kind` is `batch`, `image_size` or `dims`. Each of `values` gives the sizes of the variable dimensions in
    one gear; with `dims`, these run through the inputs in `input_order`.
    """

    kind: str
    values: tuple[tuple[int, ...], ...]
    input_order: tuple[str, ...]


class OmInterface(NamedTuple):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    aipp: tuple[Aipp, ...]
    gears: Optional[Gears]


def read_interface(model: ModelDef) -> OmInterface:
    ops = model.root_ops(_INPUT_OPS | {"NetOutput", "Case"})
    sinks = [op for op in ops if op.type == "NetOutput"]
    feeds = _in_input_order([op for op in ops if op.type in _INPUT_OPS])
    if not sinks and not feeds:
        raise model.source.corrupt("is damaged: its graph has neither inputs nor outputs")
    has_gears = any(op.name == GEAR_INPUT for op in feeds)
    feeds = [op for op in feeds if not is_hidden(op.name)]
    described = [_with_aipp(op, _input(model.source, op)) for op in feeds]
    switches = [op for op in ops if op.type == "Case" and "_batch_num" in op.attributes]
    return OmInterface(
        inputs=tuple(spec for spec, _ in described),
        outputs=_outputs(model, sinks),
        aipp=tuple(aipp for _, aipp in described if aipp),
        gears=_gears(model.source, switches[0]) if has_gears and switches else None,
    )


def is_hidden(name: str) -> bool:
    """Whether atc added this input to steer the model, so that a request does not give it."""
    return name == GEAR_INPUT or name.startswith(AIPP_INPUT)


def _in_input_order(ops: list[Op]) -> list[Op]:
    # Compilers up to 1.80 write no index, and the order of appearance counts.
    def position(item: tuple[int, Op]) -> int:
        index = item[1].attributes.integer("index")
        return item[0] if index is None else index

    return [op for _, op in sorted(enumerate(ops), key=position)]


def _input(source: BoundedReader, op: Op) -> TensorSpec:
    if not op.inputs:
        raise source.corrupt(f"is damaged: input {op.name!r} has no descriptor")
    tensor = op.inputs[0]
    dimensions = (
        op.attributes.dimensions("_dynamic_aipp_input_dims")
        or op.attributes.dimensions("_mbatch_origin_input_dims")
        or tensor.dimensions
    )
    special = op.outputs[0].attributes.integer("_special_input_size") if op.outputs else None
    size_bytes = _positive(special) or _positive(tensor.stored_bytes) or tensor.bytes_for(tensor.dimensions)
    return TensorSpec(op.name, tensor.dtype, _shape(dimensions), tensor.layout, size_bytes)


def _outputs(model: ModelDef, sinks: list[Op]) -> tuple[TensorSpec, ...]:
    given_names = model.attributes.texts("attr_model_out_nodes_name")
    if len(given_names) != sum(len(sink.inputs) for sink in sinks):
        given_names = []
    outputs: list[TensorSpec] = []
    for sink in sinks:
        by_gears = _geared_output_dimensions(model.source, sink)
        for index, tensor in enumerate(sink.inputs):
            producer = sink.sources[index] if index < len(sink.sources) else None
            name = _output_name(len(outputs), given_names, producer)
            outputs.append(_output(name, tensor, by_gears.get(index, tensor.dimensions)))
    return tuple(outputs)


def _output_name(position: int, given_names: list[str], producer: Optional[tuple[str, int]]) -> str:
    if given_names:
        name = given_names[position]
        return name if ":" in name or producer is None else f"{name}:{producer[1]}"
    return f"output_{position}_{producer[0]}_{producer[1]}" if producer else f"output_{position}"


def _output(name: str, tensor: Descriptor, dimensions: list[int]) -> TensorSpec:
    # The stored size is padded, so the true one is computed. With gears, the stored shape is the largest.
    special = _positive(tensor.attributes.integer("_special_output_size"))
    size_bytes = special or tensor.bytes_for(tensor.dimensions)
    if tensor.layout == "FRACTAL_Z" and len(dimensions) == 4:
        reordered = [dimensions[axis] for axis in (2, 3, 1, 0)]
        return TensorSpec(name, tensor.dtype, _shape(reordered), "HWCN", size_bytes)
    return TensorSpec(name, tensor.dtype, _shape(dimensions), tensor.layout, size_bytes)


def _geared_output_dimensions(source: BoundedReader, sink: Op) -> dict[int, list[int]]:
    """Each output's dimensions, with -1 where the gears disagree."""
    merged: dict[int, list[int]] = {}
    for entry in sink.attributes.texts("_dynamic_output_dims"):
        if not _GEAR_OUTPUT.fullmatch(entry):
            raise source.corrupt(f"is damaged: {entry[:40]!r} is not the shape of a gear's output")
        _gear, index, *dimensions = map(int, entry.split(","))
        known = merged.setdefault(index, dimensions)
        if len(known) != len(dimensions) or known == _UNKNOWN_RANK:
            merged[index] = _UNKNOWN_RANK
        else:
            merged[index] = [size if size == other else -1 for size, other in zip(known, dimensions)]
    return merged


def _gears(source: BoundedReader, switch: Op) -> Gears:
    count = switch.attributes.integer("_batch_num") or 0
    values = []
    for gear in range(count):
        sizes = switch.attributes.dimensions(f"_pred_value_{gear}")
        if sizes is None:
            raise source.corrupt(f"is damaged: it declares {count} gears but holds {gear}")
        values.append(tuple(sizes))
    kind = _GEAR_KINDS.get(switch.attributes.integer("mbatch_dynamic_type") or 0, "unknown")
    return Gears(kind, tuple(values), tuple(dict.fromkeys(switch.attributes.texts("user_designate_shape_order"))))


def _with_aipp(op: Op, spec: TensorSpec) -> tuple[TensorSpec, Optional[Aipp]]:
    aipp = _aipp(op)
    if aipp is None or aipp.mode != DYNAMIC_AIPP:
        return spec, aipp
    # atc ignores the static settings that a dynamic AIPP file may hold.
    aipp = Aipp(op.name, DYNAMIC_AIPP, None, None, None, None, model_input=read_model_input(op))
    most_bytes = op.attributes.nested("aipp").integer("max_src_image_size") or 0
    if not (aipp.model_input and (found := picture_input(aipp.model_input, most_bytes))):
        return spec, aipp
    image_format, spec = found
    _, height, width, _ = cast(tuple[int, ...], spec.shape)
    aipp = replace(aipp, image_format=image_format, width_pixels=width, height_pixels=height)
    return spec, replace(aipp, buffer_shape=spec.buffer_shape, yuv_standard="bt601" if image_format == YUV420 else None)


def _aipp(op: Op) -> Optional[Aipp]:
    settings = op.attributes.nested("aipp")
    mode = op.attributes.text("_data_related_aipp_mode") or _AIPP_MODES.get(settings.integer("aipp_mode") or 0)
    if mode is None:
        return None
    image_format = settings.integer("input_format")
    buffer = op.attributes.dimensions("input_dims")
    is_yuv, green_by_u = image_format == _YUV420SP, settings.integer("matrix_r1c1")
    standard = min(_GREEN_BY_U, key=lambda name: abs(_GREEN_BY_U[name] - (green_by_u or 0)))
    return Aipp(
        input=op.name,
        mode=printable(mode[:64]),
        image_format=_IMAGE_FORMATS.get(image_format, f"unknown({image_format})") if image_format else None,
        width_pixels=_positive(settings.integer("src_image_size_w")),
        height_pixels=_positive(settings.integer("src_image_size_h")),
        buffer_shape=_shape(buffer) if buffer else None,
        yuv_standard=standard if is_yuv and green_by_u else None,
        swaps_uv=is_yuv and bool(settings.integer("rbuv_swap_switch")),
    )


def _shape(dimensions: Sequence[int]) -> Optional[tuple[Dimension, ...]]:
    if dimensions == _UNKNOWN_RANK:
        return None
    return tuple(size if size >= 0 else None for size in dimensions)


def _positive(number: Optional[int]) -> Optional[int]:
    return number if number is not None and number > 0 else None
