"""Temperatures, from the kernel's thermal zones and from hardware monitors."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors.base import Sensor, SensorReadings, constant, label, numbered, read_text
from edgehaul_core import telemetry as r

_PROCESSOR = re.compile(r"cpu|bigcore|littlecore|x86_pkg|coretemp|k10temp|zenpower")
# Other monitors are left alone: asking a disk for its temperature can wake it.
_MONITORS = re.compile(r"coretemp|k10temp|zenpower|.*_therm(al)?")
_ALWAYS_100_C = "pmic_die"
_PLAUSIBLE_C = (-100, 200)
_LOWEST_TRIP_C = 40
_BELOW_CRITICAL_C = 5


def sensors(root: Path) -> Iterator[Sensor]:
    zones = [(_name(zone / "type"), zone / "temp") for zone in numbered(root.glob("sys/class/thermal/thermal_zone*"))]
    mirrored = {name for name, _ in zones}
    if "x86_pkg_temp" in mirrored:
        mirrored.add("coretemp")
    for monitor in monitors(root):
        name = _name(monitor / "name")
        if _MONITORS.fullmatch(name) and name not in mirrored:
            zones.append((name, monitor / "temp1_input"))
    seen: Counter[str] = Counter()
    for name, path in zones:
        if name != _ALWAYS_100_C:
            source = source_of(name or path.parent.name)
            seen[source] += 1
            source += f"/{seen[source]}" if seen[source] > 1 else ""
            yield Sensor(r.TEMPERATURE_C, source, partial(_read, source, path))
    if not zones:
        yield Sensor(r.TEMPERATURE_C, r.CPU, lambda sheet: sheet.add(r.TEMPERATURE_C, r.CPU, None))


def monitors(root: Path, name: Optional[str] = None) -> list[Path]:
    found = numbered(root.glob("sys/class/hwmon/hwmon*"))
    return [monitor for monitor in found if name in (None, label(monitor / "name"))]


def source_of(zone: str) -> str:
    name = re.sub(r"[-_]therm(al)?$", "", zone.lower())
    if name in (r.CPU, r.GPU, r.NPU):
        return name
    part = r.CPU if _PROCESSOR.match(name) else name[:3] if name[:3] in (r.GPU, r.NPU) else r.BOARD
    return f"{part}/{name}"


def parse_temperature(text: str) -> Optional[float]:
    """None for a sensor that is offline, which says -256 °C."""
    degrees = int(text) / 1000
    return degrees if _PLAUSIBLE_C[0] < degrees < _PLAUSIBLE_C[1] else None


def _name(path: Path) -> str:
    return label(path).lower().replace("-", "_")


def _read(source: str, path: Path, sheet: SensorReadings) -> None:
    sheet.add(r.TEMPERATURE_C, source, parse_temperature(read_text(path)))
    if limit := _limit_c(path.parent):
        sheet.add(r.TEMPERATURE_LIMIT_C, source, limit)


def _limit_c(folder: Path) -> Optional[float]:
    """The highest passive trip, as lower ones only arm a governor or warn of a hot case; else just below shutdown."""
    trips = [("critical", constant(folder / "temp1_crit"))]
    for kind in folder.glob("trip_point_*_type"):
        trips.append((label(kind), constant(kind.with_name(kind.name.replace("_type", "_temp")))))
    known = [(kind, value / 1000) for kind, value in trips if value and _LOWEST_TRIP_C < value / 1000 < _PLAUSIBLE_C[1]]
    passive = max((degrees for kind, degrees in known if kind == "passive"), default=None)
    return passive or min((degrees - _BELOW_CRITICAL_C for kind, degrees in known if kind == "critical"), default=None)
