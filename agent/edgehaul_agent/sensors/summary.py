"""The findings of all sensors, as one report."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from edgehaul_agent.sensors.base import SensorReadings
from edgehaul_core import telemetry as r


def summarise(whole: SensorReadings, age_s: float) -> tuple[r.Hardware, r.Telemetry]:
    """Where two sensors give the same value, the later one is believed."""
    readings = {(reading.kind, reading.source): reading for reading in whole.readings}
    conditions = tuple(dict.fromkeys([*whole.conditions, *_too_hot(readings)]))
    unread = tuple(gap for gap in dict.fromkeys(whole.unread) if (gap.kind, gap.source) not in readings)
    accelerators = {accelerator.source: accelerator for accelerator in whole.accelerators}
    if r.GPU in accelerators:
        # NVML may list a Jetson's own GPU again, with no memory.
        accelerators = {s: a for s, a in accelerators.items() if a.memory_bytes or not s.startswith("gpu/nvidia")}
    facts: dict[str, Any] = whole.facts
    hardware = r.Hardware(**facts, accelerators=tuple(accelerators.values()), versions=whole.versions)
    return hardware, r.Telemetry(tuple(readings.values()), conditions, unread, age_s)


def _too_hot(readings: dict[tuple[str, str], r.Reading]) -> Iterator[r.Condition]:
    for (kind, source), reading in readings.items():
        limit = readings.get((r.TEMPERATURE_LIMIT_C, source))
        if kind == r.TEMPERATURE_C and limit and reading.value >= limit.value:
            text = f"{source} is at {reading.value:.0f} °C, and its limit is {limit.value:.0f} °C; cool it"
            yield r.Condition(r.HOT, source, text)
