"""Loading a model in the host's own runtime."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats import OnnxHeader, TfliteHeader, external_paths, read_header
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN
from edgehaul_core.tensors import Array, Tensors

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnxruntime import SessionOptions

_THREADS = 4
"""The thread count is fixed. Kernels split their sums among threads, so another count would change the last bits."""


class HostModel(Protocol):
    def run(self, inputs: Tensors) -> dict[str, Array]: ...


@dataclass(frozen=True)
class HostLimits:
    max_ir_version: int
    max_opsets: dict[str, int]

    def admit(self, header: OnnxHeader) -> bool:
        opsets_fit = all(opset <= self.max_opsets.get(domain, opset) for domain, opset in header.opsets.items())
        return opsets_fit and header.ir_version <= self.max_ir_version

    def clamp(self, model: ModelProto) -> None:
        """Lower the model's IR and opset version numbers to these limits, without converting any node."""
        model.ir_version = min(model.ir_version, self.max_ir_version)
        for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
            for entry in imports:
                entry.version = min(entry.version, self.max_opsets.get(entry.domain or DEFAULT_DOMAIN, entry.version))


@cache
def host_limits() -> HostLimits:
    from edgehaul_core.runtimes import ort_limits

    return HostLimits(ort_limits.max_ir_version(), ort_limits.max_opsets())


def read_onnx_header(path: Path, hint: str) -> OnnxHeader:
    """Raises UnsupportedModelError, with `hint`, for a model of any other format."""
    header = read_header(path)
    if not isinstance(header, OnnxHeader):
        raise UnsupportedModelError(f"{path.name} is in the {header.format} format, not ONNX", hint=hint)
    return header


def has_litert() -> bool:
    return find_spec("ai_edge_litert") is not None


def repeatable_options(*, optimize: bool) -> SessionOptions:
    """Return session options whose results do not depend on the core count, for outputs that go into a release."""
    from edgehaul_core.runtimes.ort_session import session_options

    options = session_options(optimize=optimize)
    options.intra_op_num_threads = _THREADS
    # With fewer cores than threads, a spinning thread delays a working one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def load_on_host(model: Path, *, optimize: bool, exact_integers: bool = False) -> HostModel:
    """Load an `.onnx` or `.ort` file, or a `.tflite` if LiteRT is installed. Raises the session's load errors.

    `exact_integers` keeps int8 sums from saturating, as they may on an x86 without VNNI.
    """
    header = read_header(model)
    if isinstance(header, TfliteHeader):
        from edgehaul_core.runtimes.litert_session import LiteRtSession

        return LiteRtSession(model, header, optimize=optimize)
    from edgehaul_core.runtimes.ort_session import OrtSession

    options = repeatable_options(optimize=optimize)
    if exact_integers:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if isinstance(header, OnnxHeader):
        # This reports a missing, truncated or misplaced data file more clearly than the runtime does.
        external_paths(model, header)
        if not host_limits().admit(header):
            from edgehaul.check.reference_evaluator import load_newer

            return load_newer(model, header, host_limits(), options)
    return OrtSession(model, options, flatten_sequences=True)
