"""The launcher puts the agent's code and libraries on PYTHONPATH, which must not reach other Python programs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from edgehaul_core.endpoint import INSTALL_FOLDER


def without_own_libraries(environment: Mapping[str, str]) -> dict[str, str]:
    root = (Path.home() / INSTALL_FOLDER).resolve()
    paths = [path for path in environment.get("PYTHONPATH", "").split(os.pathsep) if root not in Path(path).parents]
    return {**environment, "PYTHONPATH": os.pathsep.join(paths)}
