"""Monitors a fleet, through its agents or through Prometheus."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from typing import Protocol, Self

from edgehaul.device import Device
from edgehaul.fleet.monitoring.history import Series
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot, worst_first
from edgehaul_core.errors import EdgehaulError, NotFoundError, UsageError, as_expected
from edgehaul_core.suggestions import suggest

log = logging.getLogger(__name__)

_MAX_INTERVAL_S = 3600.0
_CLOSING_S = 1.0


class HealthSource(Protocol):
    """A source of snapshots. It is started once, refreshed from one thread, read from any thread, and then stopped.

    `origin` names the server that reports on the devices, such as Prometheus. It is None if agents are polled directly.
    """

    origin: str | None
    intervals_per_refresh: int

    def start(self, interval_s: float, on_snapshot: Callable[[DeviceSnapshot], None]) -> None:
        """Call `on_snapshot` with each new snapshot until `stop`."""

    def refresh(self) -> None: ...

    def stop(self) -> None: ...

    def wait_for_first_round(self, timeout_s: float | None) -> bool:
        """Wait for the work that the first refresh started, and return whether it has finished."""

    def snapshots(self) -> list[DeviceSnapshot]: ...

    def device(self, name: str) -> Device:
        """Return the handle used for polling the device. The caller must not close it."""

    def series(self, name: str, since_unix_s: float) -> list[Series] | None:
        """Return the device's past series, or None if the source stores no history."""


class Monitor:
    """A context manager that refreshes `source` periodically. It is thread-safe.

    `on_snapshot` is called for each new snapshot, on one of the source's threads. `fault` is why the last refresh
    failed.
    """

    def __init__(
        self, source: HealthSource, *, interval_s: float, on_snapshot: Callable[[DeviceSnapshot], object] | None = None
    ) -> None:
        if not 0 < interval_s <= _MAX_INTERVAL_S:
            raise UsageError(f"the interval is {interval_s:g} s", hint="Give more than 0 seconds, and at most an hour.")
        self.source, self.interval_s = source, interval_s
        self.fault: EdgehaulError | None = None
        self._on_snapshot = on_snapshot
        self._last_warning: str | None = None
        self._refreshed, self._stopping = threading.Event(), threading.Event()
        self._refreshing = threading.Thread(target=self._keep_refreshing, name="refreshing", daemon=True)

    def __enter__(self) -> Self:
        self.source.start(self.interval_s, self._notify)
        self._refreshing.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        # Do not wait long for a server that hangs.
        self._refreshing.join(_CLOSING_S if self.source.origin else None)
        self.source.stop()

    @property
    def warning(self) -> str | None:
        """Why the data is stale or missing. Views must show this, or the data would look like the fleet's state."""
        if self.source.origin and not self._refreshed.is_set():
            return f"{self.source.origin} has not answered yet"
        return None if (fault := self.fault) is None else str(fault)

    def snapshots(self) -> list[DeviceSnapshot]:
        """Return all snapshots, sorted from the worst state to the best."""
        return worst_first(self.source.snapshots())

    def snapshot(self, name: str) -> DeviceSnapshot:
        named = {snapshot.name: snapshot for snapshot in self.source.snapshots()}
        alike = (snapshot for other, snapshot in named.items() if other.casefold() == name.casefold())
        if found := named.get(name) or next(alike, None):
            return found
        raise NotFoundError(f"no device named {name!r} is watched", hint=suggest(name, named))

    def wait_for_first_round(self, timeout_s: float | None = None) -> bool:
        """Wait until every device, or the server that reports on them, has responded or failed once."""
        return self._refreshed.wait(timeout_s) and self.source.wait_for_first_round(timeout_s)

    def _keep_refreshing(self) -> None:
        while not self._stopping.is_set():
            try:
                self.source.refresh()
                self.fault = None
            except Exception as error:  # noqa: BLE001  An outage or a half-written file must not end the watch.
                self.fault = as_expected(error)
            self._refreshed.set()
            self._stopping.wait(self.interval_s * self.source.intervals_per_refresh)

    def _notify(self, snapshot: DeviceSnapshot) -> None:
        try:
            if self._on_snapshot:
                self._on_snapshot(snapshot)
        except Exception as error:  # noqa: BLE001  A full disk must not end the polling.
            if (text := str(as_expected(error))) != self._last_warning:
                self._last_warning = text
                log.warning("cannot record a device's status: %s", text)
