"""A copy of a store, for undoing whatever a new agent does to it."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

_TRANSIENT = shutil.ignore_patterns("scratch", "cache", "chunks", "partial", "agent.*")


class Snapshot:
    """Taken and restored while no agent runs. Model files never change, so they are hard links that take no space."""

    def __init__(self, store: Path, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._partial = folder.with_suffix(".partial")

    def take(self) -> None:
        shutil.copytree(self._store, self._partial, ignore=_TRANSIENT, copy_function=_copy)
        os.sync()
        self._partial.replace(self._folder)

    def restore(self) -> None:
        """Restore the store; it is safe to interrupt and repeat this. The log is kept, as it says what went wrong."""
        if not self._folder.exists():
            return
        names = [entry.name for entry in self._store.iterdir()]
        for name in set(names) - _TRANSIENT(self._store, names):
            entry = self._store / name
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        shutil.copytree(self._folder, self._store, copy_function=_copy, dirs_exist_ok=True)
        os.sync()

    def discard(self) -> None:
        for folder in (self._folder, self._partial):
            shutil.rmtree(folder, ignore_errors=True)


def _copy(source: str, target: str) -> None:
    if Path(source).parent.name == "blobs":
        os.link(source, target)
    else:
        shutil.copy2(source, target)
