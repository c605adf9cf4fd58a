"""Finds damaged files before a restart or a rollback needs them."""

from __future__ import annotations

import logging
import threading
import time
from pathlib import Path
from typing import NamedTuple, Optional

from edgehaul_agent.store.catalog import Catalog, NamedFile
from edgehaul_core.files import sha256_of

log = logging.getLogger(__name__)

_PASS_INTERVAL_S = 3600.0
_TRUST_S = 86_400.0
"""A file is read again after this long, because a failing disk corrupts data without changing time stamps."""
_PATIENCE_S = 0.25

_Stamp = Optional[tuple[int, int, int]]


class _Verdict(NamedTuple):
    stamp: _Stamp
    intact: bool
    moment_s: float


class Scrubber:
    """Verifies the files of all releases in a background thread: when a file is new or has changed, and daily."""

    def __init__(self, store: Path, catalog: Catalog) -> None:
        self._folder = store / "blobs"
        self._catalog = catalog
        self._verdicts: dict[str, _Verdict] = {}
        self._changed = threading.Condition()
        self._asked = False
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def faults(self) -> list[str]:
        """Describe the damage to the store and how to fix it. A large file may be reported only by a later call."""
        with self._changed:
            if self._due():
                self._asked = True
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._due(), _PATIENCE_S)
        return [*self._catalog.faults(), *self._damage()]

    def damaged(self) -> list[NamedFile]:
        """Return the files that are known to be damaged, without reading any."""
        verdicts = self._verdicts.copy()
        damaged = {key for key, verdict in verdicts.items() if not verdict.intact and verdict.stamp == self._stamp(key)}
        return [file for file in self._catalog.files() if file.digest in damaged]

    def _damage(self) -> list[str]:
        return [
            f"{file.path} of {file.model} version {file.version} is damaged; push that model again to repair it"
            for file in self.damaged()
        ]

    def _due(self) -> list[str]:
        def is_due(digest: str) -> bool:
            verdict = self._verdicts.get(digest)
            return not verdict or verdict.stamp != self._stamp(digest) or time.monotonic() - verdict.moment_s > _TRUST_S

        return list(filter(is_due, self._catalog.digests()))

    def _keep_reading(self) -> None:
        logged: list[str] = []
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._asked, _PASS_INTERVAL_S)
                self._asked = False
            named = self._catalog.digests()
            verdicts = {digest: verdict for digest, verdict in self._verdicts.items() if digest in named}
            verdicts.update({digest: self._read(digest) for digest in self._due()})
            with self._changed:
                self._verdicts = verdicts
                logged, before = self._damage(), logged
                for text in logged:
                    if text not in before:
                        log.error("%s", text)
                self._changed.notify_all()

    def _read(self, digest: str) -> _Verdict:
        stamp = self._stamp(digest)
        try:
            intact = sha256_of(self._folder / digest) == digest
        except OSError:
            intact = False
        return _Verdict(stamp, intact, time.monotonic())

    def _stamp(self, digest: str) -> _Stamp:
        try:
            found = (self._folder / digest).stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns
