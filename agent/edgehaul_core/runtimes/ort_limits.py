"""The IR version, opsets and `.ort` format that ONNX Runtime accepts. It can only be asked by loading models."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Optional

from edgehaul_core.errors import EdgehaulError
from edgehaul_core.formats import OrtHeader, read_header
from edgehaul_core.runtimes.ort_session import OrtSession, session_options

# Every runtime in use accepts these, and none is near the ceiling.
_SAFE_IR, _SAFE_OPSET, _SAFE_ML_OPSET = 7, 11, 1
_CEILING = 64


def max_ir_version() -> int:
    return _highest(_SAFE_IR, lambda version: trial_model(version, _SAFE_OPSET, _SAFE_ML_OPSET))


def max_opsets() -> dict[str, int]:
    return {
        "ai.onnx": _highest(_SAFE_OPSET, lambda opset: trial_model(_SAFE_IR, opset, _SAFE_ML_OPSET)),
        "ai.onnx.ml": _highest(_SAFE_ML_OPSET, lambda opset: trial_model(_SAFE_IR, _SAFE_OPSET, opset)),
    }


def max_ort_format_version() -> Optional[int]:
    """A runtime reads nothing newer than it writes. None where no file can be written."""
    options = session_options(optimize=False)
    options.intra_op_num_threads = 1
    try:
        with TemporaryDirectory(prefix="edgehaul-") as scratch:
            written = Path(scratch, "trial.ort")
            options.optimized_model_filepath = str(written)
            OrtSession(trial_model(_SAFE_IR, _SAFE_OPSET, _SAFE_ML_OPSET), options)
            header = read_header(written)
    except (OSError, EdgehaulError):
        return None
    return header.format_version if isinstance(header, OrtHeader) else None


def _highest(accepted: int, model_for: Callable[[int], bytes]) -> int:
    options = session_options(optimize=False)
    options.intra_op_num_threads = 1
    refused = _CEILING
    while refused - accepted > 1:
        middle = (accepted + refused) // 2
        try:
            OrtSession(model_for(middle), options)
            accepted = middle
        except EdgehaulError:
            refused = middle
    return accepted


def trial_model(ir_version: int = _SAFE_IR, opset: int = _SAFE_OPSET, ml_opset: int = _SAFE_ML_OPSET) -> bytes:
    """y = Abs(x), encoded here because a device has no `onnx`. All numbers and lengths fit one byte."""

    def number(field: int, value: int) -> bytes:
        return bytes([field << 3, value])

    def nested(field: int, body: bytes) -> bytes:
        return bytes([field << 3 | 2, len(body)]) + body

    def float_vector(name: bytes) -> bytes:
        return nested(1, name) + nested(2, nested(1, number(1, 1) + nested(2, nested(1, number(1, 1)))))

    node = nested(1, b"x") + nested(2, b"y") + nested(4, b"Abs")
    graph = nested(1, node) + nested(2, b"g") + nested(11, float_vector(b"x")) + nested(12, float_vector(b"y"))
    imports = nested(8, number(2, opset)) + nested(8, nested(1, b"ai.onnx.ml") + number(2, ml_opset))
    return number(1, ir_version) + nested(7, graph) + imports
