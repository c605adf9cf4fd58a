"""What every Linux system tells: load, memory, disk, uptime and the processor's clocks."""

from __future__ import annotations

import math
import re
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from edgehaul_agent.sensors.base import Sensor, SensorReadings, constant, label, numbered, read_text
from edgehaul_core import telemetry as r

_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 0.1, 30.0
_MOST_CLOCKS = 8
"""Servers have a clock for each core; beyond this many, their mean is reported."""


def sensors(root: Path, store: Path) -> Iterator[Sensor]:
    yield Sensor(r.LOAD_PERCENT, r.CPU, _Load(root / "proc/stat").read)
    yield Sensor("", r.MEMORY, lambda sheet: sheet.extend(parse_meminfo(read_text(root / "proc/meminfo"))))
    yield Sensor("", r.DISK, partial(_read_disk, store))
    yield Sensor(r.UPTIME_S, r.BOARD, partial(_read_uptime, root / "proc/uptime"))
    policies = numbered((root / "sys/devices/system/cpu/cpufreq").glob("policy*"))
    policies = [path for path in policies if label(path / "affected_cpus") or not (path / "affected_cpus").exists()]
    if 1 < len(policies) <= _MOST_CLOCKS:
        clocks = {f"cpu/{policy.name}": [policy] for policy in policies}
    else:
        clocks = {r.CPU: policies}
    for source, group in clocks.items():
        yield Sensor(r.CLOCK_MHZ, source, partial(_read_clock, source, group))


def parse_stat(text: str) -> tuple[int, int]:
    """Busy ticks and all ticks since boot. The columns after the eighth repeat time that is already counted."""
    user, nice, system, idle, iowait, *others = map(int, text.partition("\n")[0].split()[1:9])
    busy = user + nice + system + sum(others)
    return busy, busy + idle + iowait


def parse_meminfo(text: str) -> SensorReadings:
    sizes = {name: int(size) * 1024 for name, size in re.findall(r"^(Mem\w+):\s*(\d+)", text, re.MULTILINE)}
    sheet, total, available = SensorReadings(), sizes.get("MemTotal"), sizes.get("MemAvailable")
    sheet.add(r.MEMORY_TOTAL_BYTES, r.MEMORY, total)
    sheet.add(r.MEMORY_USED_BYTES, r.MEMORY, None if total is None or available is None else total - available)
    return sheet


class _Load:
    """The mean since the previous reading, or over a moment when that one is long past."""

    def __init__(self, path: Path) -> None:
        self._path, self._ticks, self._taken = path, (0, 0), -math.inf

    def read(self, sheet: SensorReadings) -> None:
        if time.monotonic() - self._taken > _LONGEST_WINDOW_S:
            self._take()
        time.sleep(max(self._taken + _SHORTEST_WINDOW_S - time.monotonic(), 0))
        before = self._ticks
        self._take()
        busy, total = (now - then for now, then in zip(self._ticks, before))
        sheet.add(r.LOAD_PERCENT, r.CPU, min(max(100 * busy / total, 0), 100) if total > 0 else None)

    def _take(self) -> None:
        self._ticks, self._taken = parse_stat(read_text(self._path)), time.monotonic()


def _read_disk(store: Path, sheet: SensorReadings) -> None:
    usage = shutil.disk_usage(store)
    sheet.add(r.DISK_USED_BYTES, r.DISK, usage.used)
    sheet.add(r.DISK_TOTAL_BYTES, r.DISK, usage.total)


def _read_uptime(path: Path, sheet: SensorReadings) -> None:
    sheet.add(r.UPTIME_S, r.BOARD, float(read_text(path).partition(" ")[0]))


def _read_clock(source: str, policies: list[Path], sheet: SensorReadings) -> None:
    if not policies:
        sheet.add(r.CLOCK_MHZ, source, None)
        return
    ceiling, allowed = (constant(policies[0] / name) for name in ("cpuinfo_max_freq", "scaling_max_freq"))
    if ceiling:
        sheet.add(r.CLOCK_LIMIT_MHZ, source, ceiling / 1000)
    if ceiling and allowed and allowed < ceiling:
        text = f"heat or a power mode holds {source} to {allowed / 1000:.0f} of {ceiling / 1000:.0f} MHz"
        sheet.conditions.append(r.Condition(r.CAPPED, source, text))
    clocks_khz = [int(read_text(policy / "scaling_cur_freq")) for policy in policies]
    sheet.add(r.CLOCK_MHZ, source, sum(clocks_khz) / len(clocks_khz) / 1000)
