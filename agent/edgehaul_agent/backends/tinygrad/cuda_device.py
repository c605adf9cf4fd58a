"""An NVIDIA GPU through its driver alone, with NVRTC as the compiler where there is one."""

# mypy: allow-untyped-calls

from __future__ import annotations

import ctypes
import logging
from typing import Any, Optional

from tinygrad import helpers
from tinygrad.device import CompileError, Device
from tinygrad.runtime import ops_cuda
from tinygrad.runtime.autogen import cuda, nvrtc

from edgehaul_agent.backends.tinygrad import nvrtc_package
from edgehaul_agent.backends.tinygrad.device import Accelerator, TinyDevice
from edgehaul_core.errors import DriverError

log = logging.getLogger(__name__)

_DRIVER_HINT = "Install NVIDIA's driver, and check that `nvidia-smi` lists the GPU for the agent's user."
_HALF_HEADER = "#include <cuda_fp16.h>\n"
_TRIAL_KERNEL = 'extern "C" __global__ void trial(float* x) { x[0] += x[1]; }'


class CudaDevice(TinyDevice):
    def __init__(self, index: int) -> None:
        self._index = index
        handle, text, version = cuda.CUdevice(), ctypes.create_string_buffer(256), ctypes.c_int()
        ops_cuda.check(cuda.cuDeviceGet(ctypes.byref(handle), index))
        ops_cuda.check(cuda.cuDeviceGetName(text, len(text), handle))
        ops_cuda.check(cuda.cuDriverGetVersion(ctypes.byref(version)))
        name, driver = text.value.decode(), f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"
        super().__init__(Accelerator("cuda", name, name, driver, ("fp16", "fast_math")))

    def _open(self) -> None:
        if self._index:
            _make_default(self._index)
        helpers.DEV.value = "CUDA:CUDA"

    def _choose_compiler(self, for_half: bool) -> str:
        compiler = _try_nvrtc(_HALF_HEADER * for_half + _TRIAL_KERNEL)
        if compiler is None:
            helpers.DEV.value = "CUDA:PTX"
        return f"{self._hardware.driver}, {compiler or 'PTX compiled by the driver'}"


def find(index: int) -> CudaDevice:
    count = ctypes.c_int()
    try:
        ops_cuda.check(cuda.cuInit(0))
        ops_cuda.check(cuda.cuDeviceGetCount(ctypes.byref(count)))
        if 0 <= index < count.value:
            return CudaDevice(index)
    except AttributeError as error:
        raise DriverError("NVIDIA's driver library, libcuda, cannot be loaded", hint=_DRIVER_HINT) from error
    except RuntimeError as error:
        raise DriverError(f"NVIDIA's driver does not start: {error}", hint=_DRIVER_HINT) from error
    raise DriverError(f"there is no CUDA device {index}: the driver has {count.value}", hint="Indexes count from 0.")


def _make_default(index: int) -> None:
    """tinygrad's tuner and constants go to the device that is called plain CUDA."""

    class Chosen(ops_cuda.CUDADevice):
        def __init__(self, device: str) -> None:
            super().__init__(f"CUDA:{index}")
            self.device = device

    vars(ops_cuda)["CUDADevice"] = Chosen


def _try_nvrtc(trial: str) -> Optional[str]:
    """NVRTC's name, if the driver accepts what it builds from `trial`.

    It may be absent, lack the runtime's headers, be newer than the driver, or not know the GPU.
    """
    major, minor, module = ctypes.c_int(), ctypes.c_int(), cuda.CUmodule()
    try:
        nvrtc.nvrtcVersion(major, minor)
        compiler: Any = Device.default.compiler
        compiler.compile_options += nvrtc_package.include_options()
        ops_cuda.check(cuda.cuModuleLoadData(ctypes.byref(module), compiler.compile(trial)))
        ops_cuda.check(cuda.cuModuleUnload(module))
    except (AttributeError, CompileError, RuntimeError) as error:
        log.info("NVRTC is not used: %s", " ".join(str(error).split())[:300])
        return None
    return f"NVRTC {major.value}.{minor.value}"
