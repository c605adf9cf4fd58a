"""Paths as users pass them."""

from __future__ import annotations

import os
from pathlib import Path

from edgehaul_core.errors import NotFoundError, UsageError

StrPath = str | os.PathLike[str]


def optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def require_output_file(path: Path) -> None:
    """Refuse, before the work begins, a path at which no file can be written."""
    if not path.parent.is_dir():
        raise NotFoundError(f"there is no folder {path.parent}", hint="Create it, or choose another output.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file", hint="Name a file for the output.")
