"""ONNX through tinygrad: the `opencl` back end, and `cuda` where ONNX Runtime has no GPU build.

Only this module, `runtime` and `nvrtc_package` may be imported before `import_tinygrad` has succeeded.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgehaul_agent.backends.tinygrad import nvrtc_package
from edgehaul_agent.backends.tinygrad.runtime import import_tinygrad
from edgehaul_core.messages import Capabilities, DeviceSettings

if TYPE_CHECKING:
    from edgehaul_agent.backends.tinygrad.device import TinyDevice


def probe_cuda(settings: DeviceSettings) -> Capabilities:
    """Raises BackendError, with the cause and the cure, unless tinygrad can use that NVIDIA GPU."""
    return set_cuda_device(settings).capabilities()


def set_cuda_device(settings: DeviceSettings) -> TinyDevice:
    """The GPU gets a context only once a model is loaded."""
    import_tinygrad("cuda")
    nvrtc_package.expose()
    from edgehaul_agent.backends.tinygrad.cuda_device import find

    return find(settings.device_index)
