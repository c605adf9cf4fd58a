"""The `opencl` back end: ONNX through tinygrad, on any device that has an OpenCL driver."""

from __future__ import annotations

from edgehaul_agent.backends.protocol import Device
from edgehaul_agent.backends.tiny.runtime import import_tinygrad
from edgehaul_core.reports import Capabilities, DeviceSettings


def probe(settings: DeviceSettings) -> Capabilities:
    import_tinygrad("opencl")
    from edgehaul_agent.backends.tiny.opencl_device import find

    return find(settings.index).capabilities()


def set_device(settings: DeviceSettings) -> Device:
    import_tinygrad("opencl")
    from edgehaul_agent.backends.tiny.opencl_device import find

    return find(settings.index)
