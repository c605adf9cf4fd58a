"""Flags what may have distorted a measurement: other load, heat, the power supply, the clock rate, and drift."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

from edgehaul.performance.profiling.session import SAMPLES_NEEDED, Flag, Moment, Timings
from edgehaul.performance.profiling.statistics import ratio_of
from edgehaul_core import telemetry as t
from edgehaul_core.measurement import MAX_SAMPLES, InterferenceReport, SensorSample, TimingPlan

_BUSY_CORES = 0.5
_CLOCK_KEPT = 0.85
_DRIFT = 1.1


def moment_of(sample: SensorSample, parts: Sequence[str]) -> Moment:
    """Read the sensors of `parts`, which compute. If they have no thermometer use any, as many chips have just one."""
    telemetry = sample.telemetry
    hottest = telemetry.highest(t.TEMPERATURE_C, *parts) or telemetry.highest(t.TEMPERATURE_C)
    clocks = [
        reading.value
        for reading in telemetry.readings
        if reading.kind == t.CLOCK_MHZ and t.part_of(reading.source) in parts and not reading.source.endswith("/memory")
    ]
    return Moment(sample.at_s, hottest.value if hottest else None, max(clocks, default=None))


def flags_of(
    plan: TimingPlan,
    timings: Timings,
    sensors: Sequence[SensorSample],
    report: InterferenceReport,
    parts: Sequence[str],
) -> tuple[Flag, ...]:
    flags = _conditions(sensors, {t.CPU, t.BOARD, *parts})
    if plan.rate_hz is None:
        # An idle part lowers its clock by design, so skip rate-limited runs and the samples before and after a run.
        flags += _clock_drop([moment_of(sample, parts) for sample in sensors[1:-1]])
    flags += [*_overload(plan, timings)] or _drift(timings)
    if len(timings.latency_ns) >= MAX_SAMPLES > plan.runs:
        text = f"timing ended after {timings.start_ns[-1] / 1e9:.0f} s, at the limit of {MAX_SAMPLES} samples"
        flags.append(Flag("cut_short", f"{text}; --rate spreads them over a longer time", spoils=False))
    return (*flags, *_other_load(report))


def _conditions(sensors: Sequence[SensorSample], parts: set[str]) -> list[Flag]:
    """Flag conditions that held during the run, however briefly. Those that had ended before it do not count."""
    earlier = set(sensors[0].telemetry.conditions) if sensors else set()
    found: dict[tuple[str, str], Flag] = {}
    for sample in sensors:
        for condition in sample.telemetry.conditions:
            counts = condition.now or condition not in earlier
            if counts and condition.kind in t.DEGRADING and t.part_of(condition.source) in parts:
                flag = Flag(condition.kind, f"{condition.text} (seen at {sample.at_s:.0f} s)", spoils=True)
                found.setdefault((condition.kind, condition.source), flag)
    return list(found.values())


def _clock_drop(moments: Sequence[Moment]) -> Iterator[Flag]:
    clocks = [moment.clock_mhz for moment in moments if moment.clock_mhz]
    if len(clocks) < 2:
        return
    # Medians of fifths, since a single reading may catch a core between two tasks.
    step = max(len(clocks) // 5, 1)
    first, *later = (median(clocks[start : start + step]) for start in range(0, len(clocks) - step + 1, step))
    if min(later) < _CLOCK_KEPT * first:
        yield Flag("clock_drop", f"the clock fell from {first:.0f} to {min(later):.0f} MHz under load", spoils=True)


def _overload(plan: TimingPlan, timings: Timings) -> Iterator[Flag]:
    if plan.rate_hz and np.median(timings.latency_ns) > 1e9 / plan.rate_hz:
        text = f"the model fell behind {plan.rate_hz:g} requests/s, so its latency includes a queue"
        yield Flag("overloaded", text, spoils=False)


def _drift(timings: Timings) -> Iterator[Flag]:
    starts = timings.start_ns
    quarter_ns = (starts[-1] - starts[0]) // 4
    first = timings.latency_ns[starts <= starts[0] + quarter_ns]
    last = timings.latency_ns[starts >= starts[-1] - quarter_ns]
    if min(len(first), len(last)) < SAMPLES_NEEDED["p50"]:
        return
    ratio = ratio_of(first, last)
    if ratio.low > _DRIFT:
        text = f"the last quarter of the run was {ratio.value - 1:.0%} slower than the first"
        yield Flag("drift", f"{text}; --duration and --html show where it settles", spoils=True)
    elif ratio.high < 1 / _DRIFT:
        text = f"the first quarter of the run was {1 / ratio.value - 1:.0%} slower than the last"
        yield Flag("drift", f"{text}; try a longer --warm-up", spoils=True)


def _other_load(report: InterferenceReport) -> Iterator[Flag]:
    others = [f"its models answered {report.served_requests} requests"] if report.served_requests else []
    if (report.other_busy_cores or 0) >= _BUSY_CORES:
        others.append(f"other processes kept {report.other_busy_cores:.1f} cores busy")
    if others:
        yield Flag("shared", f"the device was shared: {', and '.join(others)}", spoils=False)
