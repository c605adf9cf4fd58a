"""Ascend NPUs, from the table of `npu-smi info`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors.base import TOOL_LIMIT_S, Sensor, SensorReadings, find_tool, run_tool
from edgehaul_core import telemetry as r

_ALL = "npu/ascend"
_REST_S = 0.5
_NUMBERS = {"Power(W)": r.POWER_W, "Temp(C)": r.TEMPERATURE_C, "AICore(%)": r.LOAD_PERCENT}
# Boards in everyday use show Alarm.
_MILD = ("Warning", "Alarm")


def sensors(root: Path) -> Iterator[Sensor]:
    if tool := find_tool(root, "npu-smi"):
        yield Sensor("", _ALL, partial(_read, tool), TOOL_LIMIT_S + 1, _REST_S)


def parse_info(text: str) -> SensorReadings:
    """A chip is numbered by its Device or Phy-ID column, or else by its place; the NPU column counts cards."""
    sheet = SensorReadings()
    if version := re.search(r"npu-smi\s+(\d\S*)", text):
        sheet.versions["npu-smi"] = version[1]
    for place, chip in enumerate(_chips(text)):
        source = f"{_ALL}{chip.get('Device') or chip.get('Phy-ID') or place}"
        for title, kind in _NUMBERS.items():
            cell = chip.get(title, "")
            sheet.add(kind, source, float(cell) if re.fullmatch(r"-?\d+\.?\d*", cell) else None)
        used, total = _usage(chip.get("HBM-Usage(MB)")) or _usage(chip.get("Memory-Usage(MB)")) or (None, None)
        sheet.add(r.MEMORY_USED_BYTES, source, used)
        sheet.add(r.MEMORY_TOTAL_BYTES, source, total)
        name = chip.get("Name", "").removeprefix("Ascend")
        sheet.accelerators.append(r.Accelerator(source, f"Ascend {name}".strip(), total))
        if (health := chip.get("Health", "OK")) != "OK":
            words = f"{source} reports the health {health}; see `npu-smi info -t health -i {chip['NPU']}`"
            sheet.conditions.append(r.Condition(r.ALARM if health in _MILD else r.FAULT, source, words))
    return sheet


def _chips(text: str) -> Iterator[dict[str, str]]:
    """Cells by their titles. The heading and each chip take two rows, and a table of processes may follow."""
    lines = re.sub(r" */ *", "/", text.partition("Process id")[0]).splitlines()
    rows = [[cell.split() for cell in line.split("|")[1:-1]] for line in lines if line.count("|") >= 4]
    if len(rows) < 2 or rows[0][0][:1] != ["NPU"]:
        raise ValueError(f"npu-smi answered {' '.join(text.split())!r:.120}")
    heading = rows[0] + rows[1]
    for first, second in zip(rows[2::2], rows[3::2]):
        yield {title: word for titles, words in zip(heading, first + second) for title, word in zip(titles, words)}


def _usage(cell: Optional[str]) -> Optional[tuple[int, int]]:
    found = re.fullmatch(r"(\d+)/([1-9]\d*)", cell or "")
    return (int(found[1]) * 2**20, int(found[2]) * 2**20) if found else None


def _read(tool: str, sheet: SensorReadings) -> None:
    try:
        sheet.extend(parse_info(run_tool(tool, "info")))
    except TimeoutError as error:
        sheet.conditions.append(r.Condition(r.FAULT, _ALL, f"{error}; the NPU's driver may hang"))
        raise
