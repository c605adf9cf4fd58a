"""The `cuda` back end: ONNX Runtime where the device has a GPU build of it, and otherwise tinygrad."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Optional

from edgehaul_agent.backends.ort_gpu.drivers import NVIDIA
from edgehaul_agent.backends.protocol import BackendDevice
from edgehaul_core.errors import BackendError
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.runtimes.packages import install_hint

if TYPE_CHECKING:
    from edgehaul_agent.backends.ort_gpu.provider import Provider


def probe(settings: DeviceSettings) -> Capabilities:
    if provider := _provider():
        return provider.probe(settings)
    NVIDIA.gpu(settings.device_index)
    if find_spec("tinygrad") is None:
        raise BackendError("the device has neither a GPU build of ONNX Runtime nor tinygrad", hint=install_hint("cuda"))
    from edgehaul_agent.backends.tinygrad import probe_cuda

    return probe_cuda(settings)


def self_test(settings: DeviceSettings) -> None:
    if provider := _provider():
        provider.self_test(settings)


def set_device(settings: DeviceSettings) -> BackendDevice:
    if provider := _provider():
        return provider.set_device(settings)
    from edgehaul_agent.backends.tinygrad import set_cuda_device

    return set_cuda_device(settings)


def _provider() -> Optional[Provider]:
    """A GPU build that is broken is reported, not skipped: somebody installed it to be used."""
    if find_spec("onnxruntime") is None:
        return None
    from edgehaul_agent.backends.ort_gpu.nvidia import CUDA

    return CUDA if CUDA.is_built_in else None
