"""Formats a session's figures and bins its samples, independently of how they are displayed."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgehaul.performance.profiling.session import SAMPLES_NEEDED, Point, Session, Timings
from edgehaul_core.files import format_size


@dataclass(frozen=True)
class Histogram:
    """`counts` are the bins between `edges_ms`. `beyond` counts slower samples, which would squeeze the chart."""

    edges_ms: tuple[float, ...]
    counts: tuple[int, ...]
    beyond: int


@dataclass(frozen=True)
class Slice:
    """The latency during a stretch of the run."""

    at_s: float
    p50_ms: float
    p90_ms: float


def histogram_of(timings: Timings, bins: int) -> Histogram:
    latency_ms = timings.latency_ns / 1e6
    low, p90, p99 = np.percentile(latency_ms, [0, 90, 99], method="higher")
    shown = latency_ms[latency_ms <= min(p99, p90 + 3 * (p90 - low))]
    counts, edges = np.histogram(shown, min(bins, len(shown)), (low, max(shown.max(), low * 1.001)))
    return Histogram(tuple(edges.tolist()), tuple(counts.tolist()), len(latency_ms) - len(shown))


def slices_of(timings: Timings, count: int) -> list[Slice]:
    """Up to `count` stretches of equal time; those in which nothing started are left out."""
    cuts = np.searchsorted(timings.start_ns, np.linspace(timings.start_ns[0], timings.start_ns[-1], count + 1)[1:-1])
    return [
        Slice(float(starts.mean()) / 1e9, *(np.percentile(latencies, [50, 90]) / 1e6).tolist())
        for starts, latencies in zip(np.split(timings.start_ns, cuts), np.split(timings.latency_ns, cuts), strict=True)
        if len(starts)
    ]


def number(value: float, digits: int = 3) -> str:
    """Format with at least `digits` significant digits, and never with an exponent."""
    decimals = digits - 1 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{max(decimals, 0)}f}"


def percentile(point: Point, name: str) -> str:
    """Format a percentile in milliseconds, with a star if it has too few samples."""
    return number(getattr(point.latency_ms, name)) + ("*" if name in point.too_few_samples else "")


def scarcity(points: Sequence[Point]) -> str:
    """Return the footnote for the stars of `percentile`, or an empty string."""
    names = [name for name in SAMPLES_NEEDED if any(name in point.too_few_samples for point in points)]
    needs = ", ".join(f"{name} needs {SAMPLES_NEEDED[name]}" for name in names)
    return needs and f"* too few samples: {needs}; raise --runs"


def when(session: Session) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(session.started_unix_s))


def latency_table(session: Session) -> tuple[list[str], list[list[str]]]:
    """Headings, and a row for each point."""
    headings = ["setting", "runs", "p50 ms", "p90 ms", "p99 ms", "mean ms", "per s", "memory"]
    rows = [
        [
            point.label + (" (spoiled)" if point.spoiled else ""),
            str(point.runs),
            *(percentile(point, name) for name in ("p50", "p90", "p99", "mean")),
            number(point.throughput_per_s),
            format_size(point.peak_memory_bytes) if point.peak_memory_bytes else "-",
        ]
        for point in session.points
    ]
    if session.points[0].label:
        return headings, rows
    return headings[1:], [row[1:] for row in rows]


def facts(session: Session, point: Point) -> list[tuple[str, str]]:
    """Labelled values, for what `latency_table` leaves out."""
    warm = "" if point.warm_load_ms is None else f", {number(point.warm_load_ms)} ms warm"
    split = "this back end does not time them separately"
    if point.copy_ms is not None and point.compute_ms is not None:
        split = f"{number(point.copy_ms)} ms, {number(point.compute_ms)} ms"
    threads = f", threads {point.run.threads}" if point.run.threads else ""
    shapes = (f"{name} {'x'.join(map(str, shape)) or 'scalar'}" for name, shape in point.input_shapes.items())
    return [
        ("runs on", f"{session.backend}, {session.runtime}{threads}"),
        ("inputs", ", ".join(shapes) or "none"),
        ("load", f"{number(point.first_load_ms)} ms first{warm}"),
        ("first inference", f"{number(point.first_inference_ms)} ms"),
        ("copy, compute", split),
        ("round trip", f"{number(session.round_trip_ms)} ms, not part of the latency"),
        ("temperature", _range([moment.temperature_c for moment in point.sensors], "°C")),
        ("clock", _range([moment.clock_mhz for moment in point.sensors], "MHz")),
    ]


def _range(readings: Sequence[float | None], unit: str) -> str:
    values = sorted(round(value) for value in readings if value is not None)
    if not values:
        return "no sensor"
    return f"{values[0]} {unit}" if values[0] == values[-1] else f"{values[0]} to {values[-1]} {unit}"
