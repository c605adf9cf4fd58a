"""Asking a GPU's driver whether it works. ONNX Runtime lists its providers whether or not they can run."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgehaul_agent.permissions import access_hint
from edgehaul_core.errors import DriverAccessError, DriverError

_NAME_BYTES = 256


@dataclass(frozen=True)
class Gpu:
    name: str
    driver: str


@dataclass(frozen=True)
class Driver:
    """CUDA's driver interface and HIP have the same calls, under different prefixes."""

    vendor: str
    interface: str
    libraries: tuple[str, ...]
    prefix: str
    count_call: str
    nodes: tuple[str, ...]
    install_hint: str

    def gpu(self, index: int) -> Gpu:
        """Raises BackendError, with the cure, unless that GPU can be used."""
        library = self._open()
        count, device, version = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name = ctypes.create_string_buffer(_NAME_BYTES)
        self._call(library, "Init", 0)
        self._call(library, self.count_call, ctypes.byref(count))
        if index >= count.value:
            raise DriverError(
                f"device_index is {index}, and the {self.vendor} driver sees {count.value} GPU(s)",
                hint="Correct it in the device's file; the first is 0.",
            )
        self._call(library, "DeviceGet", ctypes.byref(device), index)
        self._call(library, "DeviceGetName", name, _NAME_BYTES, device)
        self._call(library, "DriverGetVersion", ctypes.byref(version))
        return Gpu(name.value.decode(errors="replace"), f"{self.interface} driver {version.value}")

    def _open(self) -> ctypes.CDLL:
        failures = []
        for name in self.libraries:
            try:
                return ctypes.CDLL(name)
            except OSError as error:
                failures.append(error)
        raise DriverError(f"the device has no {self.vendor} driver ({failures[0]})", hint=self.install_hint)

    def _call(self, library: ctypes.CDLL, name: str, *arguments: Any) -> None:
        if not (status := getattr(library, self.prefix + name)(*arguments)):
            return
        for node in map(Path, self.nodes):
            if node.exists() and not os.access(node, os.R_OK | os.W_OK):
                raise DriverAccessError(f"the agent's user has no permission on {node}", hint=access_hint([node]))
        meaning, hint = _STATUSES.get(status, ("an error", "See the kernel's log, and reboot the device."))
        raise DriverError(f"the {self.vendor} driver answers {self.prefix}{name} with {meaning} ({status})", hint=hint)


_STATUSES = {
    34: ("a stub in place of the library", "Take the toolkit's stubs folder out of LD_LIBRARY_PATH."),
    100: ("no GPU", "Check that the kernel driver is loaded, and that no *_VISIBLE_DEVICES hides the GPU."),
    803: ("a library that does not match the kernel driver", "Reboot the device, as after any driver upgrade."),
}

NVIDIA = Driver(
    "NVIDIA",
    "CUDA",
    ("libcuda.so.1",),
    "cu",
    "DeviceGetCount",
    ("/dev/nvidiactl", "/dev/nvmap"),
    "Install the driver there (JetPack on a Jetson), or use --backend cpu.",
)
AMD = Driver(
    "AMD",
    "HIP",
    ("libamdhip64.so", "/opt/rocm/lib/libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"),
    "hip",
    "GetDeviceCount",
    ("/dev/kfd",),
    "Install ROCm there, or use --backend cpu.",
)
