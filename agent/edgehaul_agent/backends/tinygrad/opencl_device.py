"""The OpenCL devices of every platform. tinygrad itself sees only the first platform."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path
from typing import Any

from tinygrad import helpers
from tinygrad.runtime.autogen import opencl as cl
from tinygrad.runtime.ops_cl import CLDevice

from edgehaul_agent.backends.tinygrad.device import Accelerator, TinyDevice
from edgehaul_agent.permissions import access_hint
from edgehaul_core.errors import BackendError, DriverAccessError, DriverError

DEV = Path("/dev")
_GPU_NODES = ("mali*", "dri/renderD*", "kfd")
_DRIVER_HINT = (
    "Install the GPU's OpenCL driver (libmali for Mali, or mesa-opencl-icd), which adds a file to "
    "/etc/OpenCL/vendors. pocl-opencl-icd computes on the CPU instead. `clinfo -l` lists what is found."
)


class OpenClDevice(TinyDevice):
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        name, on_cpu = _text(handle, cl.CL_DEVICE_NAME), _is_cpu(handle)
        if on_cpu:
            _require_access("only the CPU")
        label = f"{name}, a CPU implementation of OpenCL" if on_cpu else name
        options = ("fp16",) if "cl_khr_fp16" in _text(handle, cl.CL_DEVICE_EXTENSIONS).split() else ()
        driver = f"{_text(handle, cl.CL_DEVICE_VERSION)} {_text(handle, cl.CL_DRIVER_VERSION)}"
        super().__init__(Accelerator("opencl", name, label, driver, options, on_cpu))

    def _open(self) -> None:
        CLDevice.device_ids = (cl.cl_device_id * 1)(self._handle)
        helpers.DEV.value = "CL"

    def _choose_compiler(self, for_half: bool) -> str:
        return f"OpenCL driver {_text(self._handle, cl.CL_DRIVER_VERSION)}"


def find(index: int) -> OpenClDevice:
    """Devices count across platforms, with those that are CPUs last."""
    try:
        platforms = _listed(cl.clGetPlatformIDs, cl.cl_platform_id)
    except AttributeError as error:
        raise BackendError(
            f"libOpenCL cannot be loaded: {error}",
            hint=f"Install ocl-icd-libopencl1, or set OPENCL_PATH to the library. {_DRIVER_HINT}",
        ) from error
    handles = [
        handle
        for platform in platforms
        for handle in _listed(cl.clGetDeviceIDs, cl.cl_device_id, platform, cl.CL_DEVICE_TYPE_ALL)
    ]
    handles.sort(key=_is_cpu)
    if 0 <= index < len(handles):
        return OpenClDevice(handles[index])
    if handles:
        names = ", ".join(f"{number}: {_text(handle, cl.CL_DEVICE_NAME)}" for number, handle in enumerate(handles))
        raise DriverError(f"there is no OpenCL device {index}", hint=f"Set device_index to one of {names}.")
    _require_access("no device")
    cause = "the installed OpenCL drivers find no device" if platforms else "no OpenCL driver (ICD) is installed"
    raise DriverError(cause, hint=_DRIVER_HINT)


def _listed(function: Any, kind: Any, *arguments: Any) -> list[Any]:
    """OpenCL reports an empty list as an error."""
    count = ctypes.c_uint32()
    if function(*arguments, 0, None, count) or not count.value:
        return []
    found = (kind * count.value)()
    return [] if function(*arguments, count.value, found, None) else list(found)


def _text(handle: Any, field: int) -> str:
    size = ctypes.c_size_t()
    cl.clGetDeviceInfo(handle, field, 0, None, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value + 1)
    cl.clGetDeviceInfo(handle, field, size.value, text, None)
    return text.value.decode(errors="replace").strip()


def _is_cpu(handle: Any) -> bool:
    kind = ctypes.c_uint64()
    cl.clGetDeviceInfo(handle, cl.CL_DEVICE_TYPE, ctypes.sizeof(kind), ctypes.byref(kind), None)
    return bool(kind.value & cl.CL_DEVICE_TYPE_CPU)


def _require_access(found: str) -> None:
    nodes = (node for pattern in _GPU_NODES for node in sorted(DEV.glob(pattern)))
    if denied := [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        raise DriverAccessError(
            f"OpenCL finds {found}, and the agent may not open {', '.join(map(str, denied))}", hint=access_hint(denied)
        )
