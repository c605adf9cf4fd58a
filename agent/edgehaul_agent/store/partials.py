"""The data of interrupted transfers, kept so that they can be resumed."""

from __future__ import annotations

import hashlib
import secrets
import shutil
import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

KEPT_FOR_S = 7 * 86_400
_WHOLE = "whole"


class _Entry(NamedTuple):
    path: Path
    owner: str
    digest: str

    @property
    def is_mark(self) -> bool:
        return self.path.name.endswith(_WHOLE)


class Partials:
    """Each entry is a partial file, or an empty marker for a complete blob that no release refers to yet.

    Entries are neither synced nor trusted: a partial file is verified by digest before it is used.
    """

    def __init__(self, store: Path) -> None:
        self._folder = store / "partial"
        self._folder.mkdir(exist_ok=True)
        self._lock = threading.Lock()
        self._busy: set[Path] = set()

    def take(self, model: str, digests: list[str], room_bytes: int) -> list[Path]:
        """Return a path for each digest, reserved until `release`. It holds the longest partial file available."""
        paths = [self._path(model, digest, secrets.token_hex(4)) for digest in digests]
        borrowed = []
        with self._lock:
            starts = [entry for entry in self._entries() if not entry.is_mark]
            longest = {entry.digest: entry.path for entry in sorted(starts, key=lambda entry: _size(entry.path))}
            for path, start in zip(paths, map(longest.get, digests)):
                if start in self._busy:
                    borrowed.append((start, path))
                elif start:
                    start.rename(path)
            self._busy.update(paths)
        # A partial file that is in use is copied, not taken. Its transfer may have lost its link without noticing yet,
        # but it may also be another host's and still running.
        for start, path in borrowed if sum(_size(start) for start, _ in borrowed) <= room_bytes else ():
            try:
                shutil.copyfile(start, path)
            except OSError:
                with suppress(OSError):
                    path.unlink()
        return paths

    def release(self, paths: list[Path]) -> None:
        with self._lock:
            self._busy.difference_update(paths)

    def mark_whole(self, model: str, digest: str) -> None:
        self._path(model, digest, _WHOLE).touch()

    def whole(self) -> set[str]:
        return {entry.digest for entry in self._entries() if entry.is_mark}

    def forget(self, model: str, but: Container[str] = ()) -> None:
        owner = _owner(model)
        self._discard(lambda entry: entry.owner == owner and entry.digest not in but)

    def forget_all(self) -> None:
        self._discard(lambda _: True)

    def forget_stale(self, named: Container[str]) -> None:
        oldest_s = time.time() - KEPT_FOR_S
        self._discard(lambda entry: (entry.is_mark and entry.digest in named) or entry.path.stat().st_mtime < oldest_s)

    def idle_bytes(self) -> int:
        return sum(_size(entry.path) for entry in self._entries() if entry.path not in self._busy)

    def _discard(self, unwanted: Callable[[_Entry], bool]) -> None:
        with self._lock:
            for entry in self._entries():
                # Ignore errors, which would hide the original failure of the disk. A later call deletes the file.
                with suppress(OSError):
                    if entry.path not in self._busy and unwanted(entry):
                        entry.path.unlink()

    def _entries(self) -> list[_Entry]:
        return [_Entry(path, *path.name.split(".")[:2]) for path in self._folder.glob("*.*.*")]

    def _path(self, model: str, digest: str, suffix: str) -> Path:
        return self._folder / f"{_owner(model)}.{digest}.{suffix}"


def _owner(model: str) -> str:
    return hashlib.sha256(model.encode()).hexdigest()[:16]


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # Its transfer has just finished and moved it.
        return 0
