"""Loading an ONNX file in the host's own runtime."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.headers import OnnxHeader, external_paths, read_header

if TYPE_CHECKING:
    from edgehaul_core.ort_session import OrtSession


def read_onnx_header(path: Path, hint: str) -> OnnxHeader:
    """Raises UnsupportedModelError, with `hint`, for a model of any other format."""
    header = read_header(path)
    if not isinstance(header, OnnxHeader):
        raise UnsupportedModelError(f"{path.name} is in the {header.format} format, not ONNX", hint=hint)
    return header


def load_on_host(model: Path, *, optimize: bool) -> OrtSession:
    """Raises what `OrtSession` raises when the host's runtime cannot load the model."""
    # This names a missing, short or misplaced data file better than the runtime does.
    external_paths(model, read_onnx_header(model, "Only an ONNX model runs on the host."))

    from edgehaul_core.ort_session import OrtSession, session_options

    return OrtSession(model, session_options(optimize=optimize))
