"""What kind of device this is: board, chip, system, and the versions of drivers and runtimes."""

from __future__ import annotations

import platform
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors import cpu
from edgehaul_agent.sensors.base import TOOL_LIMIT_S, Sensor, SensorReadings, label
from edgehaul_core.backend_specs import BUILT_IN
from edgehaul_core.telemetry import BOARD

_REST_S = 60.0
_RUNTIMES = dict.fromkeys(
    [name for spec in BUILT_IN.values() for name in spec.reported_versions]
    + [library.distribution for spec in BUILT_IN.values() for library in spec.libraries]
)
_TREES = ("sys/firmware/devicetree/base", "proc/device-tree")
_UNFILLED = re.compile(r"to be filled|default string|system product name|system manufacturer", re.IGNORECASE)
_VERSION_FILES = {
    "rocm": ("opt/rocm/.info/version", r"(\d[\w.]*)"),
    "ascend-driver": ("usr/local/Ascend/driver/version.info", r"^Version=(\S+)"),
    "rknpu-driver": ("sys/module/rknpu/version", r"(\d[\w.]*)"),
}


def sensors(root: Path) -> Iterator[Sensor]:
    yield Sensor("", BOARD, lambda sheet: _read(root, sheet), TOOL_LIMIT_S, _REST_S)


def board_name(root: Path) -> Optional[str]:
    return _from_tree(root, "model") or _match(r"^Model\s*:\s*(.+)", label(root / "proc/cpuinfo")) or _from_dmi(root)


def compatibles(root: Path) -> list[str]:
    """The device tree lists what the board is compatible with, from the board itself down to its chip."""
    return [entry for entry in _from_tree(root, "compatible").split("\0") if entry]


def soc_name(root: Path) -> Optional[str]:
    entries = compatibles(root)
    return entries[-1].replace(",", " ") if entries else None


def parse_tegra_release(text: str) -> Optional[str]:
    found = re.search(r"R(\d+) \(release\), REVISION: ([\d.]+)", text)
    return f"{found[1]}.{found[2]}" if found else None


def machine_of(kernel_machine: str, pointer_bytes: int) -> str:
    """A 32-bit system may run on a 64-bit kernel, and then only 32-bit wheels fit."""
    narrow = {"aarch64": "armv7l", "x86_64": "i686"} if pointer_bytes == 4 else {}
    return narrow.get(kernel_machine, kernel_machine)


def _read(root: Path, sheet: SensorReadings) -> None:
    cpuinfo = label(root / "proc/cpuinfo")
    sheet.facts.update(
        machine=machine_of(platform.machine(), struct.calcsize("P")),
        board=board_name(root),
        soc=soc_name(root),
        os=_match(r'^PRETTY_NAME="?([^"\n]+)', label(root / "etc/os-release")),
        kernel=platform.release(),
        cores=cpu.core_groups(cpuinfo, root),
        cpu_features=cpu.parse_features(cpuinfo),
    )
    versions = {name: _match(pattern, label(root / path)) for name, (path, pattern) in _VERSION_FILES.items()}
    versions["l4t"] = parse_tegra_release(label(root / "etc/nv_tegra_release"))
    for name in _RUNTIMES:
        versions[name] = _installed_version(name)
    sheet.versions.update({name: version for name, version in versions.items() if version})


def _installed_version(distribution: str) -> Optional[str]:
    """importlib.metadata would add 2 MB to the agent for good."""
    records = (
        path for folder in sys.path for path in Path(folder).glob(f"{distribution.replace('-', '_')}-*.dist-info")
    )
    return next((path.stem.partition("-")[2] for path in records), None)


def _from_tree(root: Path, name: str) -> str:
    return next(filter(None, (label(root / tree / name) for tree in _TREES)), "")


def _from_dmi(root: Path) -> Optional[str]:
    for names in (("sys_vendor", "product_name"), ("board_vendor", "board_name")):
        vendor, product = (label(root / "sys/devices/virtual/dmi/id" / name) for name in names)
        if product and not _UNFILLED.search(product):
            return product if product.startswith(vendor) or _UNFILLED.search(vendor) else f"{vendor} {product}"
    return None


def _match(pattern: str, text: str) -> Optional[str]:
    found = re.search(pattern, text, re.MULTILINE)
    return found[1].strip() if found else None
