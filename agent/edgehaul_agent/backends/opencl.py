"""The `opencl` back end: ONNX through tinygrad, on any device that has an OpenCL driver."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgehaul_agent.backends.tinygrad.runtime import import_tinygrad
from edgehaul_core.messages import Capabilities, DeviceSettings

if TYPE_CHECKING:
    from edgehaul_agent.backends.tinygrad.device import TinyDevice


def probe(settings: DeviceSettings) -> Capabilities:
    return set_device(settings).capabilities()


def set_device(settings: DeviceSettings) -> TinyDevice:
    import_tinygrad("opencl")
    from edgehaul_agent.backends.tinygrad.opencl_device import find

    return find(settings.device_index)
