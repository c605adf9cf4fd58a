"""A Raspberry Pi's firmware, which slows the cores behind the kernel's back."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors import identity, thermal
from edgehaul_agent.sensors.base import Sensor, SensorReadings, find_tool, read_text, run_tool
from edgehaul_core import telemetry as t

_SLOWS_FROM_C = 80
_LIMIT_S = 2.0
_SINCE_BOOT_SHIFT = 16
_FLAGS = "board/throttling"
_BITS = (
    (0x1, t.UNDER_VOLTAGE, t.BOARD, "the supply voltage {} too low", "; use a stronger power supply or a better cable"),
    (0x2, t.THROTTLED, t.CPU, "the processor's clock {} capped by the firmware", ""),
    (0x4, t.THROTTLED, t.CPU, "the processor {} throttled", ""),
    (0x8, t.HOT, t.CPU, "the processor {} at its soft temperature limit", "; cool it"),
)


def sensors(root: Path) -> Iterator[Sensor]:
    if not (identity.board_name(root) or "").startswith("Raspberry Pi"):
        return
    tool = find_tool(root, "vcgencmd")
    yield Sensor(t.TEMPERATURE_LIMIT_C, t.CPU, lambda sheet: sheet.add(t.TEMPERATURE_LIMIT_C, t.CPU, _SLOWS_FROM_C))
    yield Sensor("", _FLAGS, partial(_read_flags, root, tool), _LIMIT_S + 1)
    if tool:
        yield Sensor(t.CLOCK_MHZ, "cpu/firmware", partial(_read_clock, tool), _LIMIT_S + 1)
    if tool and not any(root.glob("sys/class/thermal/thermal_zone*")):
        yield Sensor(t.TEMPERATURE_C, t.CPU, partial(_read_temperature, tool), _LIMIT_S + 1)


def parse_throttled(text: str) -> list[t.Condition]:
    """Takes `vcgencmd`'s answer, or the kernel's, which is hexadecimal with no 0x."""
    flags, conditions = int(text.strip().removeprefix("throttled="), 16), []
    for bit, kind, source, words, cure in _BITS:
        if flags & bit:
            conditions.append(t.Condition(kind, source, words.format("is") + cure))
        elif flags & bit << _SINCE_BOOT_SHIFT:
            conditions.append(t.Condition(kind, source, f"{words.format('has been')} since boot", now=False))
    return conditions


def parse_clock_mhz(text: str) -> float:
    return _number(r"frequency\(\d+\)=(\d+)", text) / 1e6


def parse_temperature_c(text: str) -> float:
    return _number(r"temp=(-?[\d.]+)'C", text)


def _number(pattern: str, text: str) -> float:
    if found := re.search(pattern, text):
        return float(found[1])
    raise ValueError(f"vcgencmd answered {text!r:.60}")


def _read_clock(tool: str, sheet: SensorReadings) -> None:
    sheet.add(t.CLOCK_MHZ, t.CPU, parse_clock_mhz(run_tool(tool, "measure_clock", "arm", limit_s=_LIMIT_S)))


def _read_temperature(tool: str, sheet: SensorReadings) -> None:
    sheet.add(t.TEMPERATURE_C, t.CPU, parse_temperature_c(run_tool(tool, "measure_temp", limit_s=_LIMIT_S)))


def _read_flags(root: Path, tool: Optional[str], sheet: SensorReadings) -> None:
    """`vcgencmd` needs the video group. The kernel's copy is deprecated, and its monitor knows only the voltage."""
    if tool:
        with sheet.attempt("", _FLAGS):
            sheet.conditions += parse_throttled(run_tool(tool, "get_throttled", limit_s=_LIMIT_S))
            return
    with sheet.attempt("", _FLAGS):
        sheet.conditions += parse_throttled(read_text(root / "sys/devices/platform/soc/soc:firmware/get_throttled"))
        sheet.unread.clear()
        return
    for monitor in thermal.monitors(root, "rpi_volt"):
        sheet.conditions += parse_throttled(read_text(monitor / "in0_lcrit_alarm"))
