"""A worker's environment."""

from __future__ import annotations

import os

from edgehaul_core.backend_specs import BACKENDS


def environment_for(backend: str) -> dict[str, str]:
    """A back end that is not known gets the agent's own, and its worker then refuses the name."""
    return BACKENDS[backend].worker_environment() if backend in BACKENDS else dict(os.environ)
