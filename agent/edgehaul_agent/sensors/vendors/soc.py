"""The GPU, NPU, memory clock and power rails of a system on a chip: Jetson and Rockchip."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors import identity, thermal
from edgehaul_agent.sensors.base import (
    TOOL_LIMIT_S,
    Sensor,
    SensorReadings,
    find_tool,
    label,
    number_file,
    read_text,
    run_tool,
)
from edgehaul_core import telemetry as r

_GPU_NAMES = {"gpu", "ga10b", "gv11b", "gp10b", "gb10b", "gpu-gpc-0"}
_POWER_MODE_REST_S = 60.0


def sensors(root: Path) -> Iterator[Sensor]:
    chip = identity.soc_name(root) or "integrated"
    for entry in sorted(root.glob("sys/class/devfreq/*")):
        source = _source_of({label(entry / "device/of_node/name"), entry.name.rpartition(".")[2]})
        if source is None:
            continue
        yield number_file(r.CLOCK_MHZ, source, entry / "cur_freq", 1e-6)
        if source != r.MEMORY:
            yield Sensor("", source, partial(_announce, r.Accelerator(source, f"{chip} {source.upper()}")))
        if source == r.NPU:
            # Its devfreq `load` is the governor's, and not how busy the cores are.
            yield Sensor(r.LOAD_PERCENT, source, partial(_read_npu_load, _npu_load_file(root)))
        elif (entry / "device/load").exists():
            yield number_file(r.LOAD_PERCENT, source, entry / "device/load", 0.1)
        else:
            yield Sensor(r.LOAD_PERCENT, source, partial(_read_devfreq_load, source, entry / "load"))
    for monitor in thermal.monitors(root, "ina3221"):
        for name in sorted(monitor.glob("in[123]_label")):
            source = f"board/{label(name).lower()}"
            yield Sensor(r.POWER_W, source, partial(_read_rail, source, monitor, name.name[2]))
    if tool := find_tool(root, "nvpmodel"):
        yield Sensor("", "board/power_mode", partial(_read_power_mode, tool), TOOL_LIMIT_S + 1, _POWER_MODE_REST_S)


def parse_npu_load(text: str) -> dict[str, float]:
    """By source; `npu` is the mean of its cores. Some drivers leave a zero blank."""
    cores = {f"npu/core{core}": float(load or 0) for core, load in re.findall(r"Core(\d+):\s*(\d*)\s*%", text)}
    if cores:
        return {r.NPU: sum(cores.values()) / len(cores), **cores}
    if whole := re.match(r"NPU load:\s*(\d*)\s*%", text):
        return {r.NPU: float(whole[1] or 0)}
    raise ValueError(f"no NPU load in {text!r:.60}")


def parse_power_mode(text: str) -> str:
    if found := re.search(r"Power Mode:\s*(\S+)", text):
        return found[1]
    raise ValueError(f"no power mode in {text!r:.60}")


def _source_of(names: set[str]) -> Optional[str]:
    return r.GPU if names & _GPU_NAMES else r.NPU if "npu" in names else r.MEMORY if "dmc" in names else None


def _announce(accelerator: r.Accelerator, sheet: SensorReadings) -> None:
    sheet.accelerators.append(accelerator)


def _npu_load_file(root: Path) -> Path:
    """Only root may enter debugfs. Some kernels also offer the file in /proc, to every user."""
    public = root / "proc/rknpu/load"
    return public if os.access(public, os.R_OK) else root / "sys/kernel/debug/rknpu/load"


def _read_npu_load(path: Path, sheet: SensorReadings) -> None:
    for source, load in parse_npu_load(read_text(path)).items():
        sheet.add(r.LOAD_PERCENT, source, load)


def _read_devfreq_load(source: str, path: Path, sheet: SensorReadings) -> None:
    sheet.add(r.LOAD_PERCENT, source, int(read_text(path).partition("@")[0]))


def _read_rail(source: str, monitor: Path, channel: str, sheet: SensorReadings) -> None:
    millivolts, milliamperes = (int(read_text(monitor / f"{name}{channel}_input")) for name in ("in", "curr"))
    sheet.add(r.POWER_W, source, millivolts * milliamperes / 1e6)


def _read_power_mode(tool: str, sheet: SensorReadings) -> None:
    sheet.facts["power_mode"] = parse_power_mode(run_tool(tool, "-q"))
