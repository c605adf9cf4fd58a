"""A session in the Trace Event Format, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any

from edgehaul.performance.profiling.session import Point, Session, Timings

MAX_RUNS = 100_000
"""The most runs exported per session, since viewers slow down beyond it. Sensor data still covers the whole run."""

_Event = dict[str, Any]


def trace_of(session: Session) -> dict[str, Any]:
    """Return the trace. The layers and each point appear as separate processes that all start at time zero."""
    events = list(_layers(session))
    for pid, (point, timings) in enumerate(zip(session.points, session.timings, strict=True), 2):
        events += _point(pid, point, timings, MAX_RUNS // len(session.points), queued=bool(session.plan.rate_hz))
    about = {"session": session.id, "title": session.title, "digest": session.digest, "runtime": session.runtime}
    return {"traceEvents": events, "displayTimeUnit": "ms", "metadata": about}


def _layers(session: Session) -> Iterator[_Event]:
    if session.layers:
        yield _process(1, "layers: the time of each in the traced pass, end to end")
    at_ns = 0
    for layer in session.layers:
        details = {"layer": layer.name, "unit": layer.unit, "share": layer.share, "source_nodes": layer.source_nodes}
        yield _span(1, 1, layer.op, at_ns, time_ns := round(layer.time_ms * 1e6)) | {"cat": "layer", "args": details}
        at_ns += time_ns


def _point(pid: int, point: Point, timings: Timings, limit: int, *, queued: bool) -> Iterator[_Event]:
    cut = f" (the first {limit} of {point.runs})" if point.runs > limit else ""
    yield _process(pid, f"runs {point.label}".strip() + cut)
    # Spans of one track must not overlap, so requests that wait for each other take a track each.
    busy_until: list[tuple[int, int]] = []
    starts, latencies = timings.start_ns[:limit].tolist(), timings.latency_ns[:limit].tolist()
    for start_ns, next_ns, latency_ns in zip(starts, [*starts[1:], None], latencies, strict=True):
        # At a fixed rate, a latency includes time spent queued before the start.
        span_ns = min(latency_ns, next_ns - start_ns) if queued and next_ns else latency_ns
        track = heapq.heappop(busy_until)[1] if busy_until and busy_until[0][0] <= start_ns else len(busy_until) + 1
        heapq.heappush(busy_until, (start_ns + span_ns, track))
        waited = {"args": {"latency_ms": latency_ns / 1e6}} if queued else {}
        yield _span(pid, track, "inference", start_ns, span_ns) | waited
    for moment in point.sensors:
        for name, value in (("temperature °C", moment.temperature_c), ("clock MHz", moment.clock_mhz)):
            if value is not None:
                yield {"ph": "C", "pid": pid, "name": name, "ts": moment.at_s * 1e6, "args": {"value": value}}


def _process(pid: int, name: str) -> _Event:
    return {"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}}


def _span(pid: int, track: int, name: str, start_ns: int, time_ns: int) -> _Event:
    return {"ph": "X", "pid": pid, "tid": track, "name": name, "ts": start_ns / 1e3, "dur": time_ns / 1e3}
