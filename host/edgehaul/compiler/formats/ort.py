"""Writes ONNX Runtime's `.ort` format, and the operator list for a reduced build of that runtime."""

from __future__ import annotations

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.compiler.formats.ort_determinism import copy_in_order
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.errors import CompileError, UnsupportedModelError
from edgehaul_core.files import format_size, replacing
from edgehaul_core.formats import OrtHeader, external_paths, read_header
from edgehaul_core.tensors import is_optional

MAX_ORT_BYTES = 2**31 - 1
"""A FlatBuffer's offsets have 32 bits, and the format keeps no weights outside the file."""

_TITLE = "# For ONNX Runtime's build: --include_ops_by_config THIS_FILE --enable_reduced_operator_type_support\n"


def write_ort(model: Path, output: Path, *, fuse: bool = True) -> None:
    """Write the ONNX `model` atomically in the `.ort` format, whatever the suffix of `output`.

    With `fuse`, the runtime's portable rewrites are saved too, since it applies few to an `.ort` as it loads.
    The result is not compared with `model`. Raises CompileError for a model over 2 GB, and what `OrtSession` raises.
    """
    header = read_onnx_header(model, "An .ort is made from an ONNX model.")
    if optional := "; ".join(str(spec) for spec in (*header.inputs, *header.outputs) if is_optional(spec)):
        raise UnsupportedModelError(f"the .ort format cannot hold {optional}", hint="Write an .onnx.")
    size_bytes = max(header.size_bytes, header.weight_bytes)
    if size_bytes > MAX_ORT_BYTES:
        raise CompileError(
            f"{model.name} takes {format_size(size_bytes)}, and an .ort file holds at most 2 GiB",
            hint="Write an .onnx, which keeps large weights in a file beside it, or quantize the model.",
        )
    external_paths(model, header)
    with replacing(output) as draft, TemporaryDirectory(prefix=".edgehaul-", dir=draft.parent) as scratch:
        saved = Path(scratch, "model.ort")
        save_optimized(model, saved, {"session.save_model_format": "ORT"}, fuse=fuse)
        copy_in_order(saved, draft)
        read_header(draft)


def save_optimized(model: Path, output: Path, settings: dict[str, str], *, fuse: bool = True) -> None:
    """Save `model` with the runtime's portable optimizations. `settings` are session configuration entries."""
    import onnxruntime as ort

    from edgehaul_core.runtimes.ort_session import OrtSession, session_options

    options = session_options(optimize=False)
    if fuse:
        # The next level lays weights out in blocks of this processor's vector width, which fail on any other.
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(output)
    options.intra_op_num_threads = 1
    for key, value in {"session.disable_prepacking": "1", **settings}.items():
        options.add_session_config_entry(key, value)
    OrtSession(model, options, flatten_sequences=True)


def tailoring_info(model: Path) -> str:
    """The operators and types that `model` needs, as ONNX Runtime's reduced build reads them.

    For an ONNX file they are those of the `.ort` that `write_ort` makes of it, since a minimal build reads
    no other format. Raises what `write_ort` raises.
    """
    with scratch_folder() as scratch:
        flat, config = model, scratch / "required_operators.config"
        if not isinstance(read_header(model), OrtHeader):
            flat = scratch / "model.ort"
            write_ort(model, flat)
        try:
            _write_config(flat, config, types=True)
        except (KeyError, AttributeError, ValueError, RuntimeError):
            # The tool supports neither maps nor 4-bit types. An operator listed without types keeps them all.
            _write_config(flat, config, types=False)
        # Drop the tool's comments, which contain the host's paths.
        lines = config.read_text().splitlines(keepends=True)
    return _TITLE + "".join(line for line in lines if not line.startswith("#"))


def _write_config(flat: Path, config: Path, *, types: bool) -> None:
    # On import the tool gives the root logger a handler, unless it has one.
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        from onnxruntime.tools.ort_format_model import utils
    finally:
        root.removeHandler(placeholder)
    utils.log.disabled = True
    utils.create_config_from_models([flat], config, types)
