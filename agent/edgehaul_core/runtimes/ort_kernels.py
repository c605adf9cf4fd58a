"""The kernels that ONNX Runtime has, for workers and for the host's own runtime."""

from __future__ import annotations

from functools import cache
from typing import Any

import onnxruntime as ort

from edgehaul_core.errors import BackendError
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN
from edgehaul_core.messages import Kernel, TypeConstraint

RUNTIME = f"ONNX Runtime {ort.__version__}"
VERSION = tuple(map(int, ort.__version__.split(".")[:2]))
_PROVIDER = "CPUExecutionProvider"
_OPEN_ENDED = 2**31 - 1


def ort_kernels() -> tuple[Kernel, ...]:
    """List the CPU kernels. Raises BackendError where the runtime cannot list them."""
    try:
        # There is no public call. Builds may lack this one, and GPU builds fail in it without their libraries.
        definitions = ort.capi._pybind_state.get_all_opkernel_def()
    except Exception as error:  # The runtime's exceptions share no other base.
        raise BackendError(f"this build of {RUNTIME} cannot list its kernels ({error})") from error
    kernels = [_kernel(definition) for definition in definitions if definition.provider == _PROVIDER]
    if not kernels:
        raise BackendError(f"{RUNTIME} lists no kernels for its {_PROVIDER}")
    return tuple(sorted(kernels, key=_order))


def _kernel(definition: Any) -> Kernel:
    first, last = definition.version_range
    types = tuple(_constraint(name, tuple(allowed)) for name, allowed in sorted(definition.type_constraints.items()))
    domain = definition.domain or DEFAULT_DOMAIN
    return Kernel(definition.op_name, domain, first, None if last == _OPEN_ENDED else last, types)


@cache
def _constraint(name: str, allowed: tuple[str, ...]) -> TypeConstraint:
    return TypeConstraint(name, tuple(kind[7:-1] if kind.startswith("tensor(") else kind for kind in allowed))


def _order(kernel: Kernel) -> tuple[object, ...]:
    return kernel.domain, kernel.op, kernel.first_opset, [item.allowed for item in kernel.types]
