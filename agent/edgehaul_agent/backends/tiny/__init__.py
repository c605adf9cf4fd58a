"""ONNX through tinygrad: the `opencl` back end, and `cuda` where ONNX Runtime has no GPU build.

Only this module and `runtime` may be imported before `import_tinygrad` has succeeded.
"""

from __future__ import annotations

from edgehaul_agent.backends.protocol import Device
from edgehaul_agent.backends.tiny.runtime import import_tinygrad
from edgehaul_core.reports import Capabilities, DeviceSettings


def probe_cuda(settings: DeviceSettings) -> Capabilities:
    """Raises BackendError, with the cause and the cure, unless tinygrad can use that NVIDIA GPU."""
    import_tinygrad("cuda")
    from edgehaul_agent.backends.tiny.cuda_device import find

    return find(settings.index).capabilities()


def set_cuda_device(settings: DeviceSettings) -> Device:
    import_tinygrad("cuda")
    from edgehaul_agent.backends.tiny.cuda_device import find

    return find(settings.index)
