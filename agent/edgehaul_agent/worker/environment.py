"""A worker's environment. The loader reads its paths at exec, and a service has not read `.bashrc`."""

from __future__ import annotations

import os

from edgehaul_core.ascend.toolkit import find_toolkit


def environment_for(backend: str) -> dict[str, str]:
    toolkit = find_toolkit() if backend == "ascend" else None
    return toolkit.environment() if toolkit else dict(os.environ)
