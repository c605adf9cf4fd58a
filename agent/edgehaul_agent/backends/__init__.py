"""The back ends, each imported only when a worker needs it."""

from __future__ import annotations

import importlib
from typing import cast

from edgehaul_agent.backends.protocol import Backend
from edgehaul_core.errors import BackendError
from edgehaul_core.runtimes.packages import install_hint

MODULES = {
    "cpu": "edgehaul_agent.backends.cpu",
    "cuda": "edgehaul_agent.backends.ort_gpu.cuda",
    "tensorrt": "edgehaul_agent.backends.ort_gpu.tensorrt",
    "migraphx": "edgehaul_agent.backends.ort_gpu.migraphx",
    "opencl": "edgehaul_agent.backends.opencl",
    "litert": "edgehaul_agent.backends.litert",
    "ascend": "edgehaul_agent.backends.ascend",
    "ascend-sim": "edgehaul_agent.backends.ascend_sim",
}


def import_backend(name: str) -> Backend:
    if name not in MODULES:
        raise BackendError(f"this agent has no back end named {name!r}", hint=f"It has {', '.join(MODULES)}.")
    try:
        return cast(Backend, importlib.import_module(MODULES[name]))
    except ImportError as error:
        raise BackendError(
            f"the {name} back end cannot import its runtime: {error}",
            hint=install_hint(name),
        ) from error
