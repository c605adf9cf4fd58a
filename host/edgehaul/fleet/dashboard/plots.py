"""Draws a device's history as small charts."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import leather  # type: ignore[import-untyped]
from markupsafe import Markup

from edgehaul.fleet.dashboard.deployments import DeploymentMarker
from edgehaul.fleet.monitoring.history import FAILURES, INPUT_DRIFT, MODEL, P50_MS, P99_MS, RATE_HZ, Series
from edgehaul.performance.profiling.export.plotting import Line, Linear, Mark, svg_of
from edgehaul.performance.profiling.summary import number
from edgehaul_core import telemetry

_SIZE = 420, 180
_LEAST_SPAN_S, _DAY_S = 180, 86_400
_TICK_STEPS_S = (60, 120, 300, 900, 1800, 3600, 7200, 21_600, 43_200, _DAY_S, 2 * _DAY_S, 7 * _DAY_S)
_BYTES = "B"
_KINDS = {
    P50_MS: ("latency", "ms"),
    RATE_HZ: ("requests", "per s"),
    FAILURES: ("errors", "a minute"),
    INPUT_DRIFT: ("input drift", ""),
    telemetry.TEMPERATURE_C: ("temperature", "°C"),
    telemetry.LOAD_PERCENT: ("load", "%"),
    telemetry.CLOCK_MHZ: ("clock", "MHz"),
    telemetry.POWER_W: ("power", "W"),
    telemetry.MEMORY_USED_BYTES: ("memory in use", _BYTES),
    telemetry.DISK_USED_BYTES: ("disk in use", _BYTES),
}
"""The name and unit of each kind of figure that is charted, in the order of the charts."""
_Values = Sequence[float | None]


@dataclass(frozen=True)
class Plot:
    title: str
    words: str
    svg: Markup


def plots(
    series: Sequence[Series],
    latest: Mapping[tuple[str, str], float],
    deployments: Sequence[DeploymentMarker],
    now_unix_s: float,
) -> Iterator[Plot]:
    """Yield a chart for each kind of figure and each model or hardware part, using the part's highest sensor.

    `latest` has the last readings by kind and source. The last point of a series is only the worst of its step.
    """
    times = series[0].unix_s if series else ()
    start_s = min([now_unix_s - _LEAST_SPAN_S, *times[:1], *(one.unix_s for one in deployments)])
    axis = _TimeAxis(start_s, max([now_unix_s, *times[-1:]]))
    grouped: dict[str, dict[str, list[_Values]]] = {}
    for one in series:
        grouped.setdefault(one.kind, {}).setdefault(_subject(one.source), []).append(one.values)
    for kind, (noun, recorded_unit) in _KINDS.items():
        for subject, sensors in grouped.get(kind, {}).items():
            unit, divisor = _size_unit(sensors) if recorded_unit == _BYTES else (recorded_unit, 1)
            values = _highest(sensors, divisor)
            if kind == FAILURES and not any(values):
                continue
            title = noun if noun.startswith(f"{subject} ") else f"{subject} {noun}"
            last = [value / divisor for key, value in latest.items() if (key[0], _subject(key[1])) == (kind, subject)]
            lines, words = [values], _words(kind, unit, max(last, default=None), values)
            if kind == P50_MS and (tail := grouped.get(P99_MS, {}).get(subject)):
                lines, words = [values, _highest(tail, divisor)], f"p50 {words}; p99 dotted"
            if kind == INPUT_DRIFT:
                lines, words = [values, [1.0] * len(times)], f"{words}; 1 or more is drift"
            yield Plot(title, words, _svg(f"{title}, {words}", axis, times, lines, deployments))


def _subject(source: str) -> str:
    part, _, name = source.partition("/")
    return name if part == MODEL else part


def _words(kind: str, unit: str, last: float | None, values: _Values) -> str:
    known = [value for value in values if value is not None] + ([] if last is None else [last])
    worst = {"lowest": min(known)} if kind == telemetry.CLOCK_MHZ else {"highest": max(known)}
    figures = {"last": last} | worst
    return ", ".join(f"{word} {number(value)} {unit}".strip() for word, value in figures.items() if value is not None)


def _held(times: Sequence[float], values: _Values) -> list[tuple[float, float | None]]:
    """Hold each value until the next point. A slope would begin to rise before whatever caused the rise."""
    points: list[tuple[float, float | None]] = []
    for unix_s, value in zip(times, values, strict=True):
        if points and points[-1][1] not in (None, value):
            points.append((unix_s, points[-1][1]))
        points.append((unix_s, value))
    return points


def _size_unit(sensors: Sequence[_Values]) -> tuple[str, float]:
    return ("GB", 1e9) if any((value or 0) >= 1e9 for values in sensors for value in values) else ("MB", 1e6)


def _highest(sensors: Sequence[_Values], divisor: float) -> _Values:
    read = ([value for value in moment if value is not None] for moment in zip(*sensors, strict=True))
    return [max(values) / divisor if values else None for values in read]


def _svg(
    label: str,
    axis: _TimeAxis,
    times: Sequence[float],
    lines: Sequence[_Values],
    deployments: Sequence[DeploymentMarker],
) -> Markup:
    known = [value for values in lines for value in values if value is not None]
    marks = [Mark(one.unix_s, one.label) for one in reversed(deployments)]
    first, *others = (_held(times, values) for values in lines)
    shapes = [Line(first, "time", marks), *(Line(points, "time dotted") for points in others)]
    return svg_of(label, _SIZE, axis, Linear(min(0, *known), max(*known, 0) or 1), shapes)


class _TimeAxis(leather.Scale):  # type: ignore[misc]
    """An axis in Unix seconds, with ticks at round local times."""

    def __init__(self, start_s: float, end_s: float) -> None:
        self._start_s, self._end_s = start_s, end_s
        self._step_s = next((step for step in _TICK_STEPS_S if (end_s - start_s) / step <= 5), _TICK_STEPS_S[-1])

    def contains(self, unix_s: float) -> bool:
        return self._start_s <= unix_s <= self._end_s

    def project(self, unix_s: float, left: float, right: float) -> float:
        return round(left + (right - left) * (unix_s - self._start_s) / (self._end_s - self._start_s), 1)

    def ticks(self) -> range:
        offset_s = time.localtime(self._end_s).tm_gmtoff
        first = math.ceil((self._start_s + offset_s) / self._step_s) * self._step_s - offset_s
        return range(first, int(self._end_s) + 1, self._step_s)

    def format_tick(self, unix_s: float, *_: int) -> str:
        return time.strftime("%H:%M" if self._step_s < _DAY_S else "%b %d", time.localtime(unix_s))
