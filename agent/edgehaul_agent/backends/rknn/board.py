"""What the kernel says of a Rockchip board: its chip, and the device files of its NPU."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Optional

from edgehaul_agent.permissions import access_hint
from edgehaul_agent.sensors.base import label
from edgehaul_agent.sensors.identity import compatibles
from edgehaul_core.errors import DriverAccessError, DriverError
from edgehaul_core.rockchip.chips import CHIP_PATTERN

ROOT = Path("/")


def chip(configured: Optional[str]) -> str:
    """The device tree's chip. `configured` counts only where the tree is hidden, as in a container."""
    found = [match[1] for entry in compatibles(ROOT) if (match := re.fullmatch(f"rockchip,({CHIP_PATTERN})", entry))]
    if name := found[-1] if found else configured:
        return name.lower()
    raise DriverError(
        "the device tree names no Rockchip chip",
        hint='A container hides the device tree: name the chip in the device file, as in soc = "rk3588".',
    )


def require_driver() -> None:
    """The runtime gives one message for a missing driver and for a file that it may not open."""
    known = _device_files()
    if not known:
        raise DriverError(
            "the kernel has no rknpu driver, or that driver has found no NPU",
            hint="Boot Rockchip's vendor kernel, with the NPU enabled in its device tree; the mainline kernel's "
            "driver does not work with librknnrt. To try a model without an NPU, use --backend rknn-sim.",
        )
    present = [path for path in known if path.exists()]
    if not present:
        raise DriverError(
            f"the rknpu driver is loaded, and its device files {', '.join(map(str, known))} are missing",
            hint="Pass them to the container, with --device.",
        )
    if not any(os.access(path, os.R_OK | os.W_OK) for path in present):
        raise DriverAccessError(
            f"the agent's user may not open {', '.join(map(str, present))}",
            hint=access_hint(present),
        )


def _device_files() -> list[Path]:
    """The driver is built either as a DRM device, among those of the display and the GPU, or with a file of its own."""
    drm = [
        ROOT / "dev/dri" / entry.name
        for entry in sorted(ROOT.glob("sys/class/drm/*"))
        if "driver=rknpu" in label(entry / "device/uevent").lower().split()
    ]
    own = ROOT / "dev/rknpu"
    return [*drm, own] if own.exists() or (ROOT / "sys/class/misc/rknpu").exists() else drm
