"""Folders for what a runtime builds and would like to keep: engines, kernels and tuning results."""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path

KEPT_FOLDERS = 16


def runtime_cache(root: Path, *facts: str, fresh: bool = False) -> Path:
    """The folder for these facts, which must name all that its content depends on. Those longest unused go."""
    folder = root / hashlib.sha256(repr(facts).encode()).hexdigest()[:24]
    if fresh:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    os.utime(folder)
    for stale in sorted(root.iterdir(), key=lambda other: -other.stat().st_mtime)[KEPT_FOLDERS:]:
        shutil.rmtree(stale, ignore_errors=True)
    return folder
