"""Fetches a device's release histories and log, which a poll leaves out."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from edgehaul.device import Device
from edgehaul.fleet.dashboard.device_cache import DeviceCache
from edgehaul_core.errors import as_expected
from edgehaul_core.messages import History, LogLine

LOG_LINES = 100
_WAIT_S = 1.5


@dataclass(frozen=True)
class Details:
    """The details as of `read_unix_s`, which is None if none were ever read. `error` is why the last attempt failed."""

    histories: dict[str, History] = field(default_factory=dict)
    logs: tuple[LogLine, ...] = ()
    read_unix_s: float | None = None
    error: str | None = None


class DetailReader:
    """A device that hangs blocks one background thread, never a page. The page then gets the earlier details."""

    def __init__(self, device: Callable[[str], Device], cache: DeviceCache | None = None) -> None:
        self._device, self._cache = device, cache
        self._lock = threading.Lock()
        self._readers: dict[str, threading.Thread] = {}
        self._known: dict[str, Details] = {}

    def known(self, name: str) -> Details:
        if name not in self._known:
            self._known.setdefault(name, (self._cache and self._cache.load(name, "details", Details)) or Details())
        return self._known[name]

    def is_reading(self, name: str) -> bool:
        return name in self._readers and self._readers[name].is_alive()

    def start(self, name: str, models: Sequence[str]) -> threading.Thread:
        """Begin to read the details, unless that is under way, and return the thread that does."""
        with self._lock:
            if not self.is_reading(name):
                self._readers[name] = threading.Thread(target=self._fetch, args=(name, models), daemon=True)
                self._readers[name].start()
            return self._readers[name]

    def read(self, name: str, models: Sequence[str]) -> Details:
        self.start(name, models).join(_WAIT_S)
        return self.known(name)

    def _fetch(self, name: str, models: Sequence[str]) -> None:
        before = self.known(name)
        try:
            device = self._device(name)
            histories = {model: device.history(model) for model in models}
            fresh = Details(histories, tuple(device.logs(lines=LOG_LINES)), time.time())
        except Exception as failure:  # noqa: BLE001
            self._known[name] = replace(before, error=str(as_expected(failure)))
            return
        if self._cache and (fresh.histories, fresh.logs) != (before.histories, before.logs):
            self._cache.save(name, "details", fresh)
        self._known[name] = fresh
