"""A fleet's history, in one SQLite file of bounded size.

Each device has three ring buffers of rows, from a short one with fine steps to a long one with coarse steps. A row
holds the worst value of each figure within its step, so it does not matter how often, or by how many processes, a
device is polled. A change of release splits the step, so that a row never mixes the figures before and after it.
"""

from __future__ import annotations

import json
import sqlite3
import statistics
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import astuple, dataclass
from itertools import islice, pairwise
from math import isfinite
from typing import Self

from edgehaul.client.status import DeviceStatus
from edgehaul.fleet.monitoring.events import VERSION, Event, EventState
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul.state.database import BusyDatabase, Schema
from edgehaul.state.home import Home
from edgehaul_core import telemetry
from edgehaul_core.serialization import to_data

RATE_HZ, P50_MS, P99_MS, FAILURES, INPUT_DRIFT = "rate_hz", "p50_ms", "p99_ms", "failures", "input_drift"
MODEL = "model"
"""The source of a model's series is `model/NAME`."""
RINGS = {10: 360, 300: 288, 7200: 360}
"""The number of rows kept for each step length in seconds. They cover an hour, a day and 30 days."""
MAX_ROWS_PER_STEP = 4
MAX_SERIES, MAX_EVENTS = 128, 500
"""These limits apply to each device."""
EVENTS_KEPT_S = 90 * 86_400

_TABLES = (
    "CREATE TABLE samples (device TEXT, step_s INT, slot INT, unix_s REAL, figures BLOB, UNIQUE(device, step_s, slot))",
    "CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, unix_s REAL, device, kind, model, text)",
    "CREATE INDEX events_by_device ON events (device, id)",
    "CREATE TABLE told (device TEXT PRIMARY KEY, facts TEXT)",
)
_SCHEMA = Schema(1, _TABLES, "If the file is damaged, delete it to start a new history.")
_EVENTS = "unix_s, device, kind, model, text"
_PRUNE_EVERY_S = 3600.0
_GAP_SPACINGS = 3
_UNCHARTED = (telemetry.UPTIME_S,)

_Figures = dict[str, float]
"""The key is the kind and the source, separated by a space."""


@dataclass(frozen=True)
class Series:
    """One figure over time. A value is None where there was no reading. Series that are read together share times."""

    kind: str
    source: str
    unix_s: tuple[float, ...]
    values: tuple[float | None, ...]


class FleetHistory:
    """Threads may share an instance, and processes may share its file, which is open from construction to exit."""

    def __init__(self, home: Home, clock: Callable[[], float] = time.time) -> None:
        self.path = home.folder("monitoring") / "history.sqlite"
        self._clock = clock
        self._pruned_unix_s = 0.0
        self._returned: dict[str, int] = {}
        with ExitStack() as undo:
            self._database = undo.enter_context(closing(BusyDatabase(self.path, _SCHEMA)))
            with self._database.transaction() as db:
                (self._newest_at_opening,) = db.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()
            undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    def record(self, snapshot: DeviceSnapshot, *, with_figures: bool = True) -> list[Event]:
        """Store the snapshot, and return the device's events that are new since the last call, oldest first.

        An event is stored once, but returned by every FleetHistory that was open at the time, so that a dashboard with
        a webhook gets it even if another dashboard stored it. Figures are left out if the source stores them itself.
        """
        if snapshot.status is None:
            return []
        device, figures = snapshot.name, dict(islice(_figures(snapshot.answer if with_figures else None), MAX_SERIES))
        with self._database.transaction(writes=True) as db:
            now = self._clock()
            if abs(now - self._pruned_unix_s) > _PRUNE_EVERY_S:
                _prune(db, now)
                self._pruned_unix_s = now
            switched = any(event.kind == VERSION for event in _add_events(db, device, snapshot.status, now))
            # Even an empty row keeps the device from being pruned.
            for step_s in RINGS if with_figures else [max(RINGS)]:
                _merge(db, device, step_s, now, figures, split=switched)
            rows = db.execute(
                f"SELECT id, {_EVENTS} FROM events WHERE device = ? AND id > ? ORDER BY id",
                (device, self._returned.get(device, self._newest_at_opening)),
            ).fetchall()
        if rows:
            self._returned[device] = rows[-1][0]
        return [Event(*row[1:]) for row in rows]

    def series(self, device: str, since_unix_s: float) -> list[Series]:
        """Read from the finest ring that reaches back far enough: 360 steps at most, and a point for each gap."""
        with self._database.transaction() as db:
            query = "SELECT step_s, min(unix_s) FROM samples WHERE device = ? GROUP BY step_s"
            oldest = dict(db.execute(query, (device,)))
            needed = max(since_unix_s, min(oldest.values(), default=0))
            now = self._clock()
            reach = {step_s: max(oldest.get(step_s, now), now - step_s * rows) for step_s, rows in RINGS.items()}
            step_s = next((step_s for step_s in RINGS if reach[step_s] <= needed + step_s), max(RINGS))
            rows = db.execute(
                "SELECT unix_s, figures FROM samples WHERE device = ? AND step_s = ? AND unix_s >= ? ORDER BY unix_s",
                (device, step_s, max(since_unix_s, reach[step_s])),
            ).fetchall()
        points = _with_gaps([(unix_s, _unpack(packed)) for unix_s, packed in rows], step_s)
        times = tuple(unix_s for unix_s, _ in points)
        return [
            Series(key.partition(" ")[0], key.partition(" ")[2], times, tuple(found.get(key) for _, found in points))
            for key in sorted({key for _, found in points for key in found})
        ]

    def events(self, device: str | None = None, limit: int = 100) -> list[Event]:
        """Return the events of `device`, or of all devices, newest first."""
        where, values = ("", ()) if device is None else ("WHERE device = ?", (device,))
        with self._database.transaction() as db:
            query = f"SELECT {_EVENTS} FROM events {where} ORDER BY id DESC LIMIT ?"
            return [Event(*row) for row in db.execute(query, (*values, max(limit, 0)))]


def _merge(db: sqlite3.Connection, device: str, step_s: int, now: float, figures: _Figures, *, split: bool) -> None:
    """Merge `figures` into the newest row of this step. With `split`, begin another row, in a slot beyond the ring."""
    size = RINGS[step_s]
    slots = range(int(now // step_s) % size, size * MAX_ROWS_PER_STEP, size)
    where = f"device = ? AND step_s = ? AND slot IN ({', '.join(map(str, slots))})"
    query = f"SELECT slot, unix_s, figures FROM samples WHERE {where} ORDER BY slot DESC"
    slot, unix_s, packed = db.execute(query, (device, step_s)).fetchone() or (None, 0.0, b"")
    if slot is None or unix_s // step_s != now // step_s:
        db.execute(f"DELETE FROM samples WHERE {where}", (device, step_s))
        slot = slots[0]
    elif split and slot != slots[-1]:
        slot += size
    else:
        kept = _unpack(packed)
        now, figures = now if split else unix_s, _worst(kept, figures)
        if figures == kept:
            return
    packed = zlib.compress(json.dumps(figures, separators=(",", ":")).encode())
    db.execute("REPLACE INTO samples VALUES (?, ?, ?, ?, ?)", (device, step_s, slot, now, packed))


def _add_events(db: sqlite3.Connection, device: str, status: DeviceStatus, now: float) -> list[Event]:
    (before,) = db.execute("SELECT facts FROM told WHERE device = ?", (device,)).fetchone() or ("{}",)
    state = EventState(**json.loads(before))
    events = state.catch_up(device, status, now)
    if (after := json.dumps(to_data(state))) != before:
        db.execute("REPLACE INTO told VALUES (?, ?)", (device, after))
    if events:
        db.executemany(f"INSERT INTO events ({_EVENTS}) VALUES (?, ?, ?, ?, ?)", map(astuple, events))
        surplus = "SELECT id FROM events WHERE device = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        db.execute(f"DELETE FROM events WHERE id IN ({surplus})", (device, MAX_EVENTS))
    return events


def _prune(db: sqlite3.Connection, now: float) -> None:
    """Delete the rows of devices that are no longer polled. The rings already bound the other devices."""
    db.execute("DELETE FROM samples WHERE unix_s < ?", (now - max(RINGS) * RINGS[max(RINGS)],))
    db.execute("DELETE FROM events WHERE unix_s < ?", (now - EVENTS_KEPT_S,))
    db.execute("DELETE FROM told WHERE device NOT IN (SELECT device FROM samples)")


def figures_of(status: DeviceStatus) -> dict[tuple[str, str], float]:
    """Return the figures that have a series, by kind and source. Sensors come first."""
    sensors = status.telemetry.readings if status.telemetry else ()
    found: dict[tuple[str, str], float | None] = {(r.kind, r.source): r.value for r in sensors}
    for model in status.models:
        values = {INPUT_DRIFT: model.input_drift}
        if traffic := model.traffic:
            values |= {RATE_HZ: traffic.rate_hz, P50_MS: traffic.p50_ms, P99_MS: traffic.p99_ms}
            values[FAILURES] = traffic.recent_failures
        found |= {(kind, f"{MODEL}/{model.name}"): value for kind, value in values.items()}
    return {
        (kind, source): value
        for (kind, source), value in found.items()
        if value is not None and isfinite(value) and kind not in _UNCHARTED
    }


def _figures(status: DeviceStatus | None) -> Iterator[tuple[str, float]]:
    for (kind, source), value in figures_of(status).items() if status else ():
        yield f"{kind} {source}", float(f"{value:.5g}")


def _worst(kept: _Figures, new: _Figures) -> _Figures:
    """Keep the highest value of each figure, but the lowest of a clock rate, where a dip is what matters."""
    merged = dict(kept)
    for key, value in new.items():
        merged[key] = (min if key.startswith(f"{telemetry.CLOCK_MHZ} ") else max)(value, kept.get(key, value))
    return dict(islice(merged.items(), MAX_SERIES))


def _unpack(packed: bytes) -> _Figures:
    return dict(json.loads(zlib.decompress(packed)))


def _with_gaps(points: list[tuple[float, _Figures]], step_s: int) -> list[tuple[float, _Figures]]:
    """Add an empty point wherever the device was not polled for much longer than usual."""
    spans = list(pairwise(unix_s for unix_s, _ in points))
    usual_s = max(step_s, statistics.median_low([end - start for start, end in spans] or [0]))
    gaps = [start + usual_s for start, end in spans if end - start > _GAP_SPACINGS * usual_s]
    return sorted([*points, *((unix_s, {}) for unix_s in gaps)], key=lambda point: point[0])
