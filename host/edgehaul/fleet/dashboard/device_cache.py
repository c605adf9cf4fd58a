"""A cache of records about devices, as JSON files under the host's home."""

from __future__ import annotations

import hashlib
import json
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from edgehaul.state.home import Home
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.files import write_private
from edgehaul_core.serialization import from_data, to_data

log = logging.getLogger(__name__)

T = TypeVar("T")
KEPT_S = 90 * 86_400


class DeviceCache:
    """Threads and processes may share it. A file that cannot be read counts as absent."""

    def __init__(self, home: Home) -> None:
        self._folder = home.folder("last-known")
        self._has_warned = False
        for path in self._folder.iterdir():
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > KEPT_S:
                    path.unlink()

    def load(self, device: str, subject: str, kind: type[T]) -> T | None:
        try:
            return from_data(kind, json.loads(self._path(device, subject).read_bytes()), skip_unknown=True)
        except (OSError, ValueError, EdgehaulError):
            return None

    def save(self, device: str, subject: str, record: object) -> None:
        try:
            write_private(self._path(device, subject), json.dumps(record, default=to_data))
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("cannot keep what devices last reported in %s: %s", self._folder, error.strerror)

    def _path(self, device: str, subject: str) -> Path:
        key = hashlib.sha256(device.casefold().encode(errors="replace")).hexdigest()[:32]
        return self._folder / f"{key}.{subject}.json"
