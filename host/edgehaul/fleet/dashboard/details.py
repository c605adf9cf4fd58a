"""Fetches a device's release histories and log, only while its page is being viewed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from edgehaul.device import Device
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

    def __init__(self, device: Callable[[str], Device]) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._readers: dict[str, threading.Thread] = {}
        self._known: dict[str, Details] = {}

    def known(self, name: str) -> Details:
        return self._known.get(name, Details())

    def read(self, name: str, models: Sequence[str]) -> Details:
        with self._lock:
            reader = self._readers.get(name)
            if reader is None or not reader.is_alive():
                reader = self._readers[name] = threading.Thread(target=self._fetch, args=(name, models), daemon=True)
                reader.start()
        reader.join(_WAIT_S)
        return self.known(name)

    def _fetch(self, name: str, models: Sequence[str]) -> None:
        try:
            device = self._device(name)
            histories = {model: device.history(model) for model in models}
            self._known[name] = Details(histories, tuple(device.logs(lines=LOG_LINES)), time.time())
        except Exception as failure:  # noqa: BLE001
            self._known[name] = replace(self.known(name), error=str(as_expected(failure)))
