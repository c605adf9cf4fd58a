"""A worker's environment. The loader reads its paths at exec, and a service has not read `.bashrc`."""

from __future__ import annotations

import os


def environment_for(backend: str) -> dict[str, str]:
    return dict(os.environ)
