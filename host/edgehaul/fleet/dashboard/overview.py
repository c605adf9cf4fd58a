"""Summarizes, filters and sorts snapshots for the fleet table and the model pages."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from edgehaul.client.status import DeviceStatus
from edgehaul.fleet.monitoring.snapshot import STALE_S, WORST_FIRST, DeviceSnapshot
from edgehaul_core.errors import UsageError
from edgehaul_core.messages import ModelStatus
from edgehaul_core.suggestions import suggest
from edgehaul_core.telemetry import GPU, LOAD_PERCENT, NPU, TEMPERATURE_C, Hardware, Telemetry


@dataclass(frozen=True)
class Row:
    """One device in the fleet table. `p99_ms` is that of its slowest model.

    If `stale` is set, the figures and models are the last known ones, from `age_s` ago.
    """

    name: str
    groups: tuple[str, ...]
    state: str
    reasons: tuple[str, ...]
    stale: bool
    age_s: float | None
    simulated: bool
    hardware: str
    temperature_c: float | None
    accelerator_load_percent: float | None
    memory_available_bytes: int | None
    disk_free_bytes: int | None
    rate_hz: float | None
    p99_ms: float | None
    recent_failures: int | None
    models: tuple[ModelStatus, ...]


def last_known(snapshot: DeviceSnapshot) -> DeviceStatus:
    return snapshot.last_good or snapshot.status or DeviceStatus(snapshot.state, ())


def row_of(snapshot: DeviceSnapshot, interval_s: float) -> Row:
    known = last_known(snapshot)
    telemetry = known.telemetry or Telemetry()
    hottest, busiest = telemetry.highest(TEMPERATURE_C), telemetry.highest(LOAD_PERCENT, GPU, NPU)
    traffic = [model.traffic for model in known.models if model.traffic]
    return Row(
        name=snapshot.name,
        groups=snapshot.groups,
        state=snapshot.state,
        reasons=snapshot.status.reasons if snapshot.status else (),
        stale=snapshot.is_stale(STALE_S + interval_s),
        age_s=snapshot.age_s,
        simulated=snapshot.simulated,
        hardware=_kind_of(known.hardware),
        temperature_c=hottest.value if hottest else None,
        accelerator_load_percent=busiest.value if busiest else None,
        memory_available_bytes=known.memory_available_bytes,
        disk_free_bytes=known.disk_free_bytes,
        rate_hz=sum(one.rate_hz for one in traffic) if traffic else None,
        p99_ms=max((one.p99_ms for one in traffic if one.p99_ms is not None), default=None),
        recent_failures=sum(one.recent_failures for one in traffic) if traffic else None,
        models=known.models,
    )


def _kind_of(hardware: Hardware | None) -> str:
    if hardware is None:
        return ""
    names = [one.name for one in hardware.accelerators] + [group.name for group in hardware.cores]
    return hardware.board or next(iter(names), hardware.machine)


def _in_natural_order(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", name.casefold()))]


_SORT_KEYS: dict[str, Callable[[Row], Any]] = {
    "name": lambda row: _in_natural_order(row.name),
    "state": lambda row: WORST_FIRST.index(row.state),
    "hardware": lambda row: row.hardware.casefold() or None,
    "temperature": lambda row: row.temperature_c,
    "load": lambda row: row.accelerator_load_percent,
    "memory": lambda row: row.memory_available_bytes,
    "disk": lambda row: row.disk_free_bytes,
    "models": lambda row: [(model.name, model.version) for model in row.models] or None,
    "rate": lambda row: row.rate_hz,
    "latency": lambda row: row.p99_ms,
    "errors": lambda row: row.recent_failures,
}


def in_order(rows: Iterable[Row], sort: str) -> list[Row]:
    """Sort by a column, descending if its name starts with a minus. Ties sort by name, and missing values last."""
    column = sort.removeprefix("-")
    if column not in _SORT_KEYS:
        raise UsageError(f"there is no column {column!r:.60} to sort by", hint=suggest(column, _SORT_KEYS))
    key, by_name = _SORT_KEYS[column], sorted(rows, key=_SORT_KEYS["name"])
    valued = sorted((row for row in by_name if key(row) is not None), key=key, reverse=sort.startswith("-"))
    return valued + [row for row in by_name if key(row) is None]


def matching(rows: Iterable[Row], group: str, text: str) -> list[Row]:
    """Return the rows that contain every word of `text` and are in `group`, if one is given. Case is ignored."""

    def matches(row: Row) -> bool:
        models = (f"{model.name} v{model.version} {model.backend} {model.digest}" for model in row.models)
        words = " ".join((row.name, *row.groups, row.state, *row.reasons, row.hardware, *models)).casefold()
        words += " simulated" * (row.simulated or any(model.simulated for model in row.models))
        in_group = not group or group.casefold() in map(str.casefold, row.groups)
        return in_group and all(word in words for word in text.casefold().split())

    return list(filter(matches, rows))


@dataclass(frozen=True)
class Placement:
    """One device's release of a model. `drifted` means that its file differs from the one most devices run."""

    device: str
    groups: tuple[str, ...]
    device_state: str
    stale: bool
    age_s: float | None
    drifted: bool
    model: ModelStatus


@dataclass(frozen=True)
class Spread:
    """The devices that have a model.

    `files` counts devices by digest, most common first. `usual` is the most common digest, or None on a tie. Each
    device numbers its own versions, so only digests can be compared across devices.
    """

    name: str
    usual: str | None
    files: dict[str, int]
    placements: tuple[Placement, ...]


def spreads_of(rows: Sequence[Row]) -> dict[str, Spread]:
    """Return each model's spread, by name. Within a spread, drifted devices come first."""
    found: dict[str, list[tuple[Row, ModelStatus]]] = {}
    for row in in_order(rows, "name"):
        for model in row.models:
            found.setdefault(model.name, []).append((row, model))
    return {name: _spread(name, found[name]) for name in sorted(found, key=_in_natural_order)}


def _spread(name: str, found: Sequence[tuple[Row, ModelStatus]]) -> Spread:
    (first, most), *others = files = Counter(model.digest for _, model in found).most_common()
    usual = None if others and others[0][1] == most else first
    placements = (
        Placement(row.name, row.groups, row.state, row.stale, row.age_s, model.digest != usual, model)
        for row, model in found
    )
    return Spread(name, usual, dict(files), tuple(sorted(placements, key=lambda one: not one.drifted)))
