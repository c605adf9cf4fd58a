"""A copy of a store, for undoing whatever a new agent does to it."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

_TRANSIENT = shutil.ignore_patterns("scratch", "agent.*")


class Snapshot:
    """Taken and restored while no agent runs. Model files are hard links: they cost nothing, and never change."""

    def __init__(self, store: Path, folder: Path) -> None:
        self._store = store
        self._folder = folder
        self._whole = False

    def take(self) -> None:
        self.discard()
        shutil.copytree(self._store, self._folder, ignore=_TRANSIENT, copy_function=_copy)
        self._whole = True

    def restore(self) -> None:
        """The log stays, since it says what went wrong."""
        if not self._whole:
            return
        names = [entry.name for entry in self._store.iterdir()]
        for name in set(names) - _TRANSIENT(self._store, names):
            entry = self._store / name
            if entry.is_dir():
                shutil.rmtree(entry)
            elif not (self._folder / name).exists():
                entry.unlink()
        for entry in list(self._folder.iterdir()):
            entry.replace(self._store / entry.name)

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _copy(source: str, target: str) -> None:
    if Path(source).parent.name == "blobs":
        os.link(source, target)
    else:
        shutil.copy2(source, target)
