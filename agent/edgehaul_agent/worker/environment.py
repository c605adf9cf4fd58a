"""A worker's environment."""

from __future__ import annotations

import os

from edgehaul_core.backend_specs import BACKENDS


def environment_for(backend: str) -> dict[str, str]:
    """A back end that is unknown or broken gets the agent's own, and its worker then says what is wrong."""
    spec = BACKENDS.get(backend)
    return spec.worker_environment() if spec else dict(os.environ)
