"""The back ends, each imported only when a worker needs it."""

from __future__ import annotations

import importlib
from typing import cast

from edgehaul_agent.backends.protocol import Backend
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import BackendError
from edgehaul_core.runtimes.packages import install_hint


def import_backend(name: str) -> Backend:
    if name not in BACKENDS:
        raise BackendError(
            f"this agent has no back end named {name!r}",
            hint=f"It has {', '.join(BACKENDS)}. `deploy agent install` brings it the plug-ins of this host.",
        )
    try:
        return cast(Backend, importlib.import_module(BACKENDS[name].module))
    except ImportError as error:
        raise BackendError(
            f"the {name} back end cannot import its runtime: {error}",
            hint=install_hint(name),
        ) from error
