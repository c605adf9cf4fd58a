"""The processor: its cores, which of them are fast, and the features that bear on arithmetic."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors.base import constant, label
from edgehaul_core.telemetry import CoreGroup

_X86 = r"avx2?|fma|f16c|avx512(?:f|bw|vl|_vnni|_bf16|_fp16)|avx_vnni\w*|amx_\w+"
_ARM = r"neon|atomics|asimd(?:dp|hp|fhm)?|fphp|i8mm|bf16|sve2?|svei8mm|svebf16|sme2?"
_WANTED = re.compile(f"{_X86}|{_ARM}")
_FEATURE_LINE = re.compile(r"^(?:flags|Features)[ \t]*:(.*)$", re.MULTILINE)

_CORTEX = {
    0xC07: "A7", 0xC08: "A8", 0xC09: "A9", 0xC0E: "A17", 0xC0F: "A15",
    0xD03: "A53", 0xD04: "A35", 0xD05: "A55", 0xD46: "A510", 0xD80: "A520",
    0xD07: "A57", 0xD08: "A72", 0xD09: "A73", 0xD0A: "A75", 0xD0B: "A76", 0xD0D: "A77", 0xD41: "A78",
    0xD42: "A78AE", 0xD4B: "A78C", 0xD47: "A710", 0xD4D: "A715", 0xD81: "A720", 0xD87: "A725",
    0xD44: "X1", 0xD48: "X2", 0xD4E: "X3", 0xD82: "X4", 0xD85: "X925",
}  # fmt: skip
_NEOVERSE = {0xD0C: "N1", 0xD40: "V1", 0xD49: "N2", 0xD4F: "V2", 0xD84: "V3", 0xD8E: "N3"}
_DESIGNS = {
    (0x41, 0xB76): "ARM1176",
    **{(0x41, part): f"Cortex-{name}" for part, name in _CORTEX.items()},
    **{(0x41, part): f"Neoverse {name}" for part, name in _NEOVERSE.items()},
    (0x48, 0xD01): "TaiShan v110",
    (0x48, 0xD02): "TaiShan v120",
    (0x4E, 0x003): "Denver 2",
    (0x4E, 0x004): "Carmel",
}
_MAKERS = {0x41: "Arm", 0x48: "HiSilicon", 0x4E: "NVIDIA", 0x51: "Qualcomm", 0xC0: "Ampere"}
_LITTLE = {f"Cortex-{name}" for name in ("A7", "A35", "A53", "A55", "A510", "A520")}
_CPUS = "sys/devices/system/cpu"
# Like cores are binned to different ceilings, and middle cores are worth a thread; little ones are far behind.
_BIG_SHARE_OF_CAPACITY, _BIG_SHARE_OF_CLOCK = 0.65, 0.8


def features(cpuinfo: Path = Path("/proc/cpuinfo")) -> tuple[str, ...]:
    """Empty when they cannot be read."""
    try:
        return parse_features(cpuinfo.read_text(errors="replace"))
    except OSError:
        return ()


def parse_features(cpuinfo: str) -> tuple[str, ...]:
    """Those that every core has, since a thread may move to any of them; sorted, as the kernel spells them."""
    cores = [set(line.split()) for line in set(_FEATURE_LINE.findall(cpuinfo))]
    return tuple(sorted(filter(_WANTED.fullmatch, set.intersection(*cores)))) if cores else ()


def parse_cores(cpuinfo: str) -> dict[int, str]:
    """The design of each online core, by the core's number."""
    cores = {}
    for block in re.split(r"^(?=processor\s*:)", cpuinfo, flags=re.MULTILINE):
        fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in block.splitlines())}
        if fields.get("processor", "").isdecimal():
            cores[int(fields["processor"])] = _design(fields)
    return cores


def core_groups(cpuinfo: str, root: Path) -> tuple[CoreGroup, ...]:
    groups: dict[tuple[str, Optional[int]], list[int]] = {}
    for core, design in parse_cores(cpuinfo).items():
        groups.setdefault((design, _ceiling_khz(root, core)), []).append(core)
    return tuple(CoreGroup(name, tuple(cores), khz / 1000 if khz else None) for (name, khz), cores in groups.items())


def big_cores(root: Path = Path("/"), allowed: Optional[Collection[int]] = None) -> tuple[int, ...]:
    """The fast cores that this process may use; empty where all are alike."""
    cores = sorted(os.sched_getaffinity(0) if allowed is None else allowed)
    capacities = {core: constant(root / _CPUS / f"cpu{core}/cpu_capacity") for core in cores}
    if big := _leaders(capacities, _BIG_SHARE_OF_CAPACITY):
        return big
    designs = parse_cores(label(root / "proc/cpuinfo"))
    big = tuple(core for core in cores if designs.get(core) not in _LITTLE)
    if 0 < len(big) < len(cores):
        return big
    return _leaders({core: _ceiling_khz(root, core) for core in cores}, _BIG_SHARE_OF_CLOCK)


def _leaders(speeds: dict[int, Optional[int]], share: float) -> tuple[int, ...]:
    """Empty when a speed is unknown, or all keep up."""
    known = {core: speed for core, speed in speeds.items() if speed}
    least = share * max(known.values(), default=0)
    leaders = tuple(core for core, speed in known.items() if speed >= least)
    return leaders if len(leaders) < len(known) == len(speeds) else ()


def _ceiling_khz(root: Path, core: int) -> Optional[int]:
    return constant(root / _CPUS / f"cpu{core}/cpufreq/cpuinfo_max_freq")


def _design(fields: dict[str, str]) -> str:
    try:
        maker, part = int(fields["CPU implementer"], 16), int(fields["CPU part"], 16)
    except (KeyError, ValueError):
        return " ".join(fields.get("model name", "unknown").split())
    return _DESIGNS.get((maker, part)) or f"{_MAKERS.get(maker, f'implementer {maker:#04x}')} part {part:#05x}"
