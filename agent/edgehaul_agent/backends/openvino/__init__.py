"""The `openvino` back end: ONNX models on the processor, or on Intel's GPU or NPU."""

from __future__ import annotations

from edgehaul_agent.backends.openvino.device import OpenVinoDevice
from edgehaul_core.messages import Capabilities, DeviceSettings


def probe(settings: DeviceSettings) -> Capabilities:
    return OpenVinoDevice(settings.device_index).capabilities()


def set_device(settings: DeviceSettings) -> OpenVinoDevice:
    return OpenVinoDevice(settings.device_index)
