"""Gathering the events of one timing into a point."""

from __future__ import annotations

from array import array
from collections.abc import Sequence

import numpy as np

from edgehaul.performance.profiling.interference import flags_of, moment_of
from edgehaul.performance.profiling.session import Latency, Point, Timings
from edgehaul.performance.profiling.summary import number
from edgehaul.performance.profiling.sweep import Setting
from edgehaul_core.errors import UnreachableError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import Batch, InterferenceReport, Loading, SensorSample, TimingEvent, TimingPlan

_RECENT_RUNS = 500


class Recording:
    """`parts` are the parts of the device that run the model, such as its CPU or GPU."""

    def __init__(self, plan: TimingPlan, parts: Sequence[str]) -> None:
        self._plan, self._parts = plan, parts
        self._starts, self._latencies, self._copies, self._computes = (array("q") for _ in range(4))
        self._sensors: list[SensorSample] = []
        self._loading: Loading | None = None
        self._ending: InterferenceReport | None = None

    def add(self, event: TimingEvent) -> None:
        if isinstance(event, Batch):
            self._starts.extend(event.start_ns)
            self._latencies.extend(event.latency_ns)
            self._copies.extend(event.copy_ns)
            self._computes.extend(event.compute_ns)
        elif isinstance(event, SensorSample):
            self._sensors.append(event)
        elif isinstance(event, Loading):
            self._loading = event
        else:
            self._ending = event

    def so_far(self) -> str:
        """Return a short progress text about the latest samples."""
        if not self._latencies:
            return "warming up"
        heat = moment_of(self._sensors[-1], self._parts).temperature_c if self._sensors else None
        recent_ms = float(np.median(self._latencies[-_RECENT_RUNS:])) / 1e6
        words = f"{len(self._latencies)} runs in {self._starts[-1] / 1e9:.0f} s, now {number(recent_ms)} ms"
        return words if heat is None else f"{words} at {heat:.0f} °C"

    def finished(self, setting: Setting, run: RunOptions) -> tuple[Point, Timings, Loading]:
        loading, ending = self._loading, self._ending
        if loading is None or ending is None or not self._latencies:
            raise UnreachableError("the agent stopped before the timing was complete")
        timings = Timings(np.array(self._starts, np.int64), np.array(self._latencies, np.int64))
        point = Point(
            label=setting.label,
            run=run,
            input_shapes=setting.shapes,
            runs=len(self._latencies),
            latency_ms=Latency.of(timings.latency_ns),
            throughput_per_s=self._throughput(timings),
            first_load_ms=loading.first_load_ns / 1e6,
            warm_load_ms=None if loading.warm_load_ns is None else loading.warm_load_ns / 1e6,
            first_inference_ms=loading.first_inference_ns / 1e6,
            copy_ms=float(np.median(self._copies)) / 1e6 if self._copies else None,
            compute_ms=float(np.median(self._computes)) / 1e6 if self._computes else None,
            peak_memory_bytes=next(iter(ending.peak_memory_bytes), None),
            sensors=tuple(moment_of(sample, self._parts) for sample in self._sensors),
            flags=flags_of(self._plan, timings, self._sensors, ending, self._parts),
        )
        return point, timings, loading

    def _throughput(self, timings: Timings) -> float:
        if self._plan.rate_hz:
            span_ns = int(timings.start_ns[-1] - timings.start_ns[0])
            return (len(timings.start_ns) - 1) * 1e9 / span_ns if span_ns else self._plan.rate_hz
        # Use Little's law, which excludes the pauses in which the worker sends its results.
        return self._plan.clients * 1e9 / max(float(timings.latency_ns.mean()), 1)
