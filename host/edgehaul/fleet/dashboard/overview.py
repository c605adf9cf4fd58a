"""Summarizes, filters and sorts snapshots for the fleet table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from edgehaul.client.status import DeviceStatus
from edgehaul.fleet.monitoring.snapshot import STALE_S, WORST_FIRST, DeviceSnapshot
from edgehaul_core.errors import UsageError
from edgehaul_core.messages import SERVING, ModelStatus
from edgehaul_core.suggestions import suggest
from edgehaul_core.telemetry import GPU, LOAD_PERCENT, NPU, TEMPERATURE_C, Hardware, Telemetry

_DIGEST_CHARACTERS = 8
"""A word this long is not the start of a digest by chance."""


@dataclass(frozen=True)
class Row:
    """One device in the fleet table. `p99_ms` is that of its slowest model.

    If `stale` is set, the figures and models are the last known ones, from `age_s` ago. The models of a device that
    has never answered are not known, and neither are the groups of one whose file was always broken.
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
    models_known: bool
    groups_known: bool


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
        models_known=snapshot.last_good is not None,
        groups_known=bool(snapshot.groups) or not snapshot.file_is_broken,
    )


def _kind_of(hardware: Hardware | None) -> str:
    if hardware is None:
        return ""
    names = [one.name for one in hardware.accelerators] + [group.name for group in hardware.cores]
    return hardware.board or next(iter(names), hardware.machine)


def in_natural_order(name: str) -> list[str | int]:
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", name.casefold()))]


_SORT_KEYS: dict[str, Callable[[Row], Any]] = {
    "name": lambda row: in_natural_order(row.name),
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
    """Return the rows that show every word of `text` and are in `group`, if one is given. Case is ignored.

    A device whose file is too broken to name its groups may belong to any.
    """
    terms = _terms(text)

    def matches(row: Row) -> bool:
        shown = [row.name, *row.groups, row.state, *row.reasons, row.hardware]
        shown += [f"{model.name} v{model.version} {model.state * (model.state != SERVING)}" for model in row.models]
        shown += ["simulated"] * (row.simulated or any(model.simulated for model in row.models))
        lines = "\n".join(shown).casefold()
        in_group = not group or not row.groups_known or group.casefold() in map(str.casefold, row.groups)
        return in_group and all(pattern.search(lines) or _has_digest(row, word) for word, pattern in terms)

    return list(filter(matches, rows))


def _terms(text: str) -> list[tuple[str, re.Pattern[str]]]:
    """A number belongs to the word before it, so that "camera 1" finds neither camera-10 nor every camera with a v1."""
    words, terms = text.casefold().split(), []
    for before, word in zip(["", *words], words, strict=False):
        pattern = re.escape(word)
        if before and word.isdecimal():
            pattern = rf"{re.escape(before)}.*(?<!\d)0*{pattern}(?!\d)"
        terms.append((word, re.compile(pattern)))
    return terms


def _has_digest(row: Row, word: str) -> bool:
    return len(word) >= _DIGEST_CHARACTERS and any(model.digest.startswith(word) for model in row.models)
