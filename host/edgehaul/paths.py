"""Paths as users pass them."""

from __future__ import annotations

import os
from pathlib import Path

StrPath = str | os.PathLike[str]


def optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)
