"""AMD GPUs: from the kernel, which needs no ROCm, or from `amd-smi` where the kernel's files are hidden."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors.base import (
    TOOL_LIMIT_S,
    Sensor,
    SensorReadings,
    constant,
    find_tool,
    label,
    number_file,
    numbered,
    run_tool,
)
from edgehaul_core import telemetry as r

_ALL = "gpu/amd"
_TOOL_REST_S = 2.0
_FILES = (
    (r.LOAD_PERCENT, "gpu_busy_percent", 1.0),
    (r.MEMORY_USED_BYTES, "mem_info_vram_used", 1.0),
    (r.MEMORY_TOTAL_BYTES, "mem_info_vram_total", 1.0),
    (r.TEMPERATURE_C, "hwmon/hwmon*/temp1_input", 1e-3),
    (r.TEMPERATURE_LIMIT_C, "hwmon/hwmon*/temp1_crit", 1e-3),
    (r.CLOCK_MHZ, "hwmon/hwmon*/freq1_input", 1e-6),
    (r.POWER_W, "hwmon/hwmon*/power1_[ai][vn]*", 1e-6),
    (r.POWER_LIMIT_W, "hwmon/hwmon*/power1_cap", 1e-6),
)
_COLUMNS = {
    "POWER": (r.POWER_W, "", 1),
    "GPU_TEMP": (r.TEMPERATURE_C, "", 1),
    "MEM_TEMP": (r.TEMPERATURE_C, "/memory", 1),
    "GFX_UTIL": (r.LOAD_PERCENT, "", 1),
    "GFX_CLOCK": (r.CLOCK_MHZ, "", 1),
    "MEM_CLOCK": (r.CLOCK_MHZ, "/memory", 1),
    "VRAM_USED": (r.MEMORY_USED_BYTES, "", 2**20),
    "VRAM_TOTAL": (r.MEMORY_TOTAL_BYTES, "", 2**20),
}


def sensors(root: Path) -> Iterator[Sensor]:
    cards = [path.parent for path in numbered(root.glob("sys/class/drm/card*/device/mem_info_vram_total"))]
    for index, card in enumerate(cards):
        source = f"{_ALL}{index}"
        yield Sensor("", source, partial(_read_name, source, card))
        for kind, pattern, scale in _FILES:
            yield number_file(kind, source, min(card.glob(pattern), default=card / pattern), scale)
    if not cards and (tool := find_tool(root, "amd-smi")):
        for parse, command in ((parse_monitor, (tool, "monitor")), (parse_power, (tool, "metric", "-p", "--json"))):
            yield Sensor("", _ALL, partial(_read_tool, parse, command), TOOL_LIMIT_S + 1, _TOOL_REST_S)


def parse_monitor(text: str) -> SensorReadings:
    """The first table of `amd-smi monitor`, whose cells end where their titles do."""
    heading, *rows = text.strip("\n").partition("\n\n")[0].split("\n")
    titles = list(re.finditer(r"\S+", heading))
    if not titles or titles[0][0] != "GPU":
        raise ValueError(f"amd-smi answered {text!r:.60}")
    sheet = SensorReadings()
    for row in rows:
        starts = (0, *(title.end() for title in titles))
        cells = {title[0]: row[start : title.end()] for title, start in zip(titles, starts)}
        source = f"{_ALL}{int(cells['GPU'])}"
        values = {title: _number(cells.get(title, ""), scale) for title, (_, _, scale) in _COLUMNS.items()}
        for title, (kind, suffix, _) in _COLUMNS.items():
            sheet.add(kind, source + suffix, values[title])
        total = values["VRAM_TOTAL"]
        sheet.accelerators.append(r.Accelerator(source, "AMD GPU", int(total) if total else None))
    return sheet


def parse_power(text: str) -> SensorReadings:
    """The answer to `amd-smi metric -p --json`. Its throttle status is unreliable, and so degrades nothing."""
    sheet, document = SensorReadings(), json.loads(text)
    for gpu in document.get("gpu_data", []) if isinstance(document, dict) else document:
        source, power = f"{_ALL}{gpu['gpu']}", gpu["power"] if isinstance(gpu.get("power"), dict) else {}
        drawn = power.get("socket_power")
        sheet.add(r.POWER_W, source, _number(str(drawn.get("value") if isinstance(drawn, dict) else drawn)))
        if power.get("throttle_status") == "THROTTLED":
            sheet.conditions.append(r.Condition(r.CAPPED, source, f"amd-smi says that {source} is throttled"))
    return sheet


def _number(cell: str, scale: float = 1) -> Optional[float]:
    found = re.match(r"\s*(\d+\.?\d*)", cell)
    return float(found[1]) * scale * (1024 if cell.endswith("GB") else 1) if found else None


def _read_name(source: str, card: Path, sheet: SensorReadings) -> None:
    name = label(card / "product_name") or f"AMD GPU {label(card / 'device')}".strip()
    sheet.accelerators.append(r.Accelerator(source, name, constant(card / "mem_info_vram_total")))


def _read_tool(parse: Callable[[str], SensorReadings], command: tuple[str, ...], sheet: SensorReadings) -> None:
    sheet.extend(parse(run_tool(*command)))
