"""An NVIDIA GPU through its driver alone, with NVRTC as the compiler where there is one."""

from __future__ import annotations

import ctypes
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

from tinygrad import Device, helpers
from tinygrad.device import CompileError
from tinygrad.runtime import ops_cuda
from tinygrad.runtime.autogen import cuda

from edgehaul_agent.backends.tiny.device import Hardware, TinyDevice
from edgehaul_core.errors import BackendError

log = logging.getLogger(__name__)

_DRIVER_HINT = "Install NVIDIA's driver, and check that `nvidia-smi` lists the GPU for the agent's user."
_TRIAL_KERNEL = '#include <cuda_fp16.h>\nextern "C" __global__ void trial(half* x) { x[0] = x[0] + x[1]; }'


class CudaDevice(TinyDevice):
    def __init__(self, index: int) -> None:
        self._index = index
        handle, text, version = cuda.CUdevice(), ctypes.create_string_buffer(256), ctypes.c_int()
        ops_cuda.check(cuda.cuDeviceGet(ctypes.byref(handle), index))
        ops_cuda.check(cuda.cuDeviceGetName(text, len(text), handle))
        ops_cuda.check(cuda.cuDriverGetVersion(ctypes.byref(version)))
        name, driver = text.value.decode(), f"CUDA {version.value // 1000}.{version.value % 1000 // 10}"
        super().__init__(Hardware("cuda", name, name, driver, ("fp16", "fast_math")))

    def _open(self) -> str:
        if self._index:
            _make_default(self._index)
        nvrtc = _try_nvrtc()
        if nvrtc is None:
            helpers.DEV.value = "CUDA:PTX"
        Device.default.synchronize()
        return f"{self._hardware.driver}, {nvrtc or 'PTX compiled by the driver'}"


def find(index: int) -> CudaDevice:
    count = ctypes.c_int()
    try:
        ops_cuda.check(cuda.cuInit(0))
        ops_cuda.check(cuda.cuDeviceGetCount(ctypes.byref(count)))
        if 0 <= index < count.value:
            return CudaDevice(index)
    except AttributeError as error:
        raise BackendError("NVIDIA's driver library, libcuda, cannot be loaded", hint=_DRIVER_HINT) from error
    except RuntimeError as error:
        raise BackendError(f"NVIDIA's driver does not start: {error}", hint=_DRIVER_HINT) from error
    raise BackendError(f"there is no CUDA device {index}: the driver has {count.value}", hint="Indexes count from 0.")


def _make_default(index: int) -> None:
    """tinygrad's tuner and constants go to the device that is called plain CUDA."""

    class Chosen(ops_cuda.CUDADevice):
        def __init__(self, device: str) -> None:
            super().__init__(f"CUDA:{index}")
            self.device = device

    vars(ops_cuda)["CUDADevice"] = Chosen


def _in_packages(pattern: str) -> list[Path]:
    return sorted(found for root in sys.path for found in Path(root).glob(f"nvidia/*/{pattern}"))


def _try_nvrtc() -> Optional[str]:
    """Select NVRTC and name it, if the driver accepts what it builds.

    It may be absent, lack the runtime's headers, be newer than the driver, or not know the GPU.
    """
    for library in _in_packages("lib/libnvrtc.so.*")[-1:]:
        os.environ.setdefault("NVRTC_PATH", str(library))
        # NVRTC opens this by its bare name, and a package's folder is not on the loader's path.
        for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
            with suppress(OSError):
                ctypes.CDLL(str(builtins))
    from tinygrad.runtime.autogen import nvrtc

    helpers.DEV.value = "CUDA:CUDA"
    device: Any = Device.default
    major, minor, module = ctypes.c_int(), ctypes.c_int(), cuda.CUmodule()
    try:
        nvrtc.nvrtcVersion(major, minor)
        compiler = device.compiler
        compiler.compile_options += [f"-I{path.parent}" for path in _in_packages("include/cuda_fp16.h")]
        ops_cuda.check(cuda.cuModuleLoadData(ctypes.byref(module), compiler.compile(_TRIAL_KERNEL)))
        ops_cuda.check(cuda.cuModuleUnload(module))
    except (AttributeError, CompileError, RuntimeError) as error:
        log.info("NVRTC is not used: %s", " ".join(str(error).split())[:300])
        return None
    return f"NVRTC {major.value}.{minor.value}"
