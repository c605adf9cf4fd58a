"""Keeps what each device last reported, to show while the device is unreachable, even after a restart."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from edgehaul.client.status import DeviceStatus
from edgehaul.fleet.dashboard.details import DetailReader
from edgehaul.fleet.dashboard.device_cache import DeviceCache
from edgehaul.fleet.monitoring.monitor import HealthSource
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.state.home import Home

_SAVE_EVERY_S, _DETAILS_EVERY_S = 60.0, 300.0


@dataclass(frozen=True)
class _Record:
    """`groups` is None if the device's file was never read, and `status` if its agent never answered."""

    groups: tuple[str, ...] | None = None
    status: DeviceStatus | None = None
    answered_unix_s: float = 0.0


class LastKnown:
    """One thread at a time notes each device. A source with an `origin` has its own memory, so nothing is kept."""

    def __init__(self, home: Home, source: HealthSource) -> None:
        self._cache = None if source.origin else DeviceCache(home)
        self.details = DetailReader(source.device, self._cache)
        self._records: dict[str, _Record] = {}
        self._saved: dict[str, tuple[object, float]] = {}
        self._detailed: dict[str, tuple[object, float]] = {}

    def note(self, snapshot: DeviceSnapshot) -> None:
        """Save the snapshot and fetch the device's details, if something has happened or they have grown old."""
        if self._cache is None:
            return
        name, record = snapshot.name, self._record(snapshot.name)
        if snapshot.groups or not snapshot.file_is_broken:
            record = replace(record, groups=snapshot.groups)
        if snapshot.last_good:
            record = replace(record, status=snapshot.last_good, answered_unix_s=time.time() - (snapshot.age_s or 0))
        self._records[name], outline = record, (snapshot.state, record.groups, _outline(record.status))
        if _is_due(self._saved, name, outline, _SAVE_EVERY_S):
            self._cache.save(name, "status", record)
        if not snapshot.answer:
            self._detailed.pop(name, None)
        elif not self.details.is_reading(name) and _is_due(self._detailed, name, outline, _DETAILS_EVERY_S):
            self.details.start(name, [model.name for model in snapshot.answer.models])

    def completed(self, snapshot: DeviceSnapshot) -> DeviceSnapshot:
        """Fill in what this process has not seen for itself."""
        if self._cache is None or snapshot.last_good:
            return snapshot
        record = self._record(snapshot.name)
        if snapshot.file_is_broken and not snapshot.groups:
            snapshot = replace(snapshot, groups=record.groups or ())
        if record.status is None:
            return snapshot
        return replace(snapshot, last_good=record.status, age_s=max(time.time() - record.answered_unix_s, 0))

    def _record(self, name: str) -> _Record:
        if name not in self._records and self._cache:
            self._records.setdefault(name, self._cache.load(name, "status", _Record) or _Record())
        return self._records[name]


def _outline(status: DeviceStatus | None) -> object:
    """The parts of a status that change only when something happens on the device."""
    return status and (
        status.reason_codes,
        [(m.name, m.version, m.digest, m.build, m.state, m.automatic_rollback, bool(m.errors)) for m in status.models],
    )


def _is_due(done: dict[str, tuple[object, float]], name: str, outline: object, every_s: float) -> bool:
    """Whether the outline has changed or `every_s` has passed since this last returned True."""
    if name in done and done[name][0] == outline and time.monotonic() - done[name][1] < every_s:
        return False
    done[name] = (outline, time.monotonic())
    return True
