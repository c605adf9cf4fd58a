"""The back ends, each imported only when a worker needs it."""

from __future__ import annotations

import importlib
from typing import cast

from edgehaul_agent.backends.protocol import Backend
from edgehaul_core.errors import BackendError

MODULES = {
    "cpu": "edgehaul_agent.backends.cpu",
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
            hint="Install the runtime for the agent's Python.",
        ) from error
