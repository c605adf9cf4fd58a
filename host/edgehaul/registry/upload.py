"""Uploads a release's file, and keeps the registry's session so that a repeated command continues it."""

from __future__ import annotations

import fcntl
import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.state.home import Home
from edgehaul_core.errors import EdgehaulError, UnreachableError
from edgehaul_core.registry.upload import Uploader, UploadObserver, UploadSession
from edgehaul_core.serialization import from_versioned, to_versioned

_SCHEMA = 1
# Distribution's default for purging unfinished uploads.
_KEPT_S = 7 * 86_400


def upload(
    uploader: Uploader, home: Home, digest: str, path: Path, on_bytes: Callable[[int], None], on_progress: OnProgress
) -> None:
    address, folder = uploader.repository.address, home.folder("uploads")
    _remove_expired(folder)
    name = hashlib.sha256(f"{address.host}/{address.repository}@{digest}".encode()).hexdigest()
    with _claimed(folder / name) as record, path.open("rb") as source:
        uploader.put(digest, source, _Recorder(record, on_bytes, on_progress), _read(record) if record else None)


class _Recorder(UploadObserver):
    def __init__(self, record: TextIO | None, on_bytes: Callable[[int], None], on_progress: OnProgress) -> None:
        self._record, self._on_bytes, self._on_progress = record, on_bytes, on_progress

    def sent(self, offset: int) -> None:
        self._on_bytes(offset)

    def session_changed(self, session: UploadSession | None) -> None:
        if self._record:
            self._record.truncate(0)
            self._record.write(json.dumps(to_versioned(session, _SCHEMA)) if session else "")
            self._record.flush()

    def waiting(self, error: UnreachableError) -> None:
        self._on_progress(Progress("the upload was interrupted; trying again", detail=error.message))


@contextmanager
def _claimed(path: Path) -> Iterator[TextIO | None]:
    """Yield the locked record, or None if another command holds it: two writers would ruin one session."""
    with path.open("a+", encoding="utf-8") as record:
        try:
            fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            locked = False
        else:
            locked = True
        yield record if locked else None
        if locked:
            path.unlink(missing_ok=True)


def _read(record: TextIO) -> UploadSession | None:
    """The record is a cache, so one that cannot be read counts as none."""
    record.seek(0)
    try:
        return from_versioned(UploadSession, json.load(record), _SCHEMA)
    except (ValueError, EdgehaulError):
        return None


def _remove_expired(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _KEPT_S:
                path.unlink()
