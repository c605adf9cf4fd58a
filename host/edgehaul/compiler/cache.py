"""The cache of compiled and converted models, keyed by a digest of everything that affects the result."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import edgehaul_core
from edgehaul import check
from edgehaul.compiler.report import CompileReport
from edgehaul.state import caches
from edgehaul.state.home import Home
from edgehaul_core.files import sha256_of
from edgehaul_core.serialization import from_data, to_data

_RECORD = "entry.json"


@dataclass(frozen=True)
class _Entry:
    record: dict[str, Any]
    digests: tuple[str, ...]


def key_of(facts: Any) -> str:
    return hashlib.sha256(json.dumps([_own_code(), facts], sort_keys=True).encode()).hexdigest()


@cache
def _own_code() -> list[str]:
    """Return digests of the compiler's source. An install from git may have other passes under the same version."""
    folders = (Path(__file__).parent, Path(check.__file__).parent, Path(edgehaul_core.__file__).parent)
    return [sha256_of(path) for folder in folders for path in sorted(folder.rglob("*.py"))]


@dataclass(frozen=True)
class Cache:
    """A best-effort cache: a damaged entry counts as a miss, and an entry that cannot be stored is dropped."""

    folder: Path

    @classmethod
    def of(cls, home: Home) -> Cache | None:
        with suppress(OSError):
            return cls(home.folder("compiled"))
        return None

    def fetch(self, key: str, files: list[Path]) -> CompileReport | None:
        """Like `fetch_files`, for a compiled model and its report."""
        with suppress(ValueError):
            if (record := self.fetch_files(key, files)) is not None:
                return replace(from_data(CompileReport, record), cached=True)
        shutil.rmtree(self.folder / key, ignore_errors=True)
        return None

    def store(self, key: str, files: list[Path], report: CompileReport) -> None:
        self.store_files(key, files, to_data(report))

    def fetch_files(self, key: str, files: list[Path]) -> dict[str, Any] | None:
        """Copy the entry's files, in order, to the leading paths in `files`. Return its record, or None on a miss."""
        place = self.folder / key
        with suppress(OSError, ValueError):
            entry = from_data(_Entry, json.loads((place / _RECORD).read_text()))
            copies = [shutil.copyfile(place / str(index), files[index]) for index in range(len(entry.digests))]
            if tuple(map(sha256_of, copies)) == entry.digests:
                os.utime(place)
                return entry.record
        shutil.rmtree(place, ignore_errors=True)
        return None

    def store_files(self, key: str, files: list[Path], record: dict[str, Any]) -> None:
        if sum(file.stat().st_size for file in files) > caches.MAX_BYTES:
            return
        with suppress(OSError), tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as draft:
            digests = tuple(sha256_of(shutil.copyfile(file, Path(draft, str(n)))) for n, file in enumerate(files))
            Path(draft, _RECORD).write_text(json.dumps(to_data(_Entry(record, digests))))
            Path(draft).rename(self.folder / key)
            caches.trim(self.folder)
