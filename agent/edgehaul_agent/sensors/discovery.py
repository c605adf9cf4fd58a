"""Which sensors a device has. Looking for them reads names only, and asks no hardware."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from edgehaul_agent.sensors import identity, system, thermal
from edgehaul_agent.sensors.base import Sensor, SensorReadings
from edgehaul_agent.sensors.vendors import amd, ascend, nvidia, raspberry_pi, soc


def discover(root: Path, store: Path) -> list[Sensor]:
    # The Pi's firmware comes after the kernel, whose clock it corrects.
    families = {
        "cpu": system.sensors(root, store),
        "board": identity.sensors(root),
        "board/thermal": thermal.sensors(root),
        "board/soc": soc.sensors(root),
        "board/firmware": raspberry_pi.sensors(root),
        "gpu/nvidia": nvidia.sensors(root),
        "gpu/amd": amd.sensors(root),
        "npu/ascend": ascend.sensors(root),
    }
    found: list[Sensor] = []
    for source, family in families.items():
        failures = SensorReadings()
        with failures.attempt("", source):
            found.extend(family)
        if failures.unread:
            found.append(Sensor("", source, partial(SensorReadings.extend, other=failures)))
    return found
