"""Paths as users pass them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from edgehaul_core.errors import NotFoundError, UsageError

StrPath = str | os.PathLike[str]


def optional_path(path: StrPath | None) -> Path | None:
    return None if path is None else Path(path)


def require_output_file(path: Path, *, suffix: str = "", sources: Iterable[Path] = ()) -> None:
    """Raise an error if `path` cannot be written as a file, or is one of the `sources`.

    If `suffix` is given, the path must have that suffix or none.
    """
    if suffix and path.suffix.lower() not in ("", suffix):
        raise UsageError(f"{path.name} would be a {suffix} file", hint=f"Give it the suffix {suffix}.")
    if not path.parent.is_dir():
        raise NotFoundError(f"there is no folder {path.parent}", hint="Create it, or choose another output.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file", hint="Name a file for the output.")
    if path.exists() and any(path.samefile(file) for file in sources if file.exists()):
        raise UsageError(f"writing {path} would replace one of its sources", hint="Choose another output name.")
