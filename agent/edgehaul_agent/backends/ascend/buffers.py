"""Device memory for a model's tensors, and the copies to and from it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_void_p
from dataclasses import dataclass
from typing import Optional

import numpy as np

from edgehaul_agent.backends.ascend.library import Acl
from edgehaul_agent.backends.ascend.signatures import (
    DEVICE_TO_DEVICE,
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    HUGE_PAGES_FIRST,
)
from edgehaul_core.tensors import Array


@dataclass(frozen=True)
class Context:
    """`on_chip` is the run mode of boards, where this program runs on the NPU's own ARM cores."""

    acl: Acl
    handle: c_void_p
    on_chip: bool


class Buffer:
    """One tensor's memory. With a size of 0 it has none, until `resize` or the runtime supplies some."""

    def __init__(self, context: Context, size_bytes: int, undo: ExitStack) -> None:
        self._acl, self._on_chip = context.acl, context.on_chip
        self._address: Optional[int] = None
        self._capacity_bytes = 0
        undo.callback(self._free)
        if size_bytes:
            self._allocate(size_bytes)
        self.handle = self._acl.get("aclCreateDataBuffer", self._address, size_bytes)
        undo.callback(self._acl.release, "aclDestroyDataBuffer", self.handle)

    def resize(self, size_bytes: int) -> None:
        """Allocates only for more than the buffer has ever held."""
        if self._address is None or size_bytes > self._capacity_bytes:
            self._free()
            self._allocate(max(size_bytes, 1))
        self._acl.call("aclUpdateDataBuffer", self.handle, self._address, size_bytes)

    def adopt(self) -> None:
        """Take over what the runtime allocated for an output of unknown size."""
        self._address = self._acl.raw("aclGetDataBufferAddr", self.handle)

    def vacate(self) -> None:
        """Make the runtime allocate at the next execution."""
        self._free()
        self._acl.call("aclUpdateDataBuffer", self.handle, None, 0)

    def clear(self) -> None:
        self._acl.call("aclrtMemset", self._address, self._capacity_bytes, 0, self._capacity_bytes)

    def write(self, array: Array) -> None:
        dense, kind = np.ascontiguousarray(array), DEVICE_TO_DEVICE if self._on_chip else HOST_TO_DEVICE
        if dense.nbytes:
            self._acl.call("aclrtMemcpy", self._address, self._capacity_bytes, dense.ctypes.data, dense.nbytes, kind)

    def read(self, dtype: str, shape: Sequence[int]) -> Array:
        array, kind = np.empty(shape, dtype), DEVICE_TO_DEVICE if self._on_chip else DEVICE_TO_HOST
        if array.nbytes:
            self._acl.call("aclrtMemcpy", array.ctypes.data, array.nbytes, self._address, array.nbytes, kind)
        return array

    def _allocate(self, size_bytes: int) -> None:
        address = c_void_p()
        self._acl.call("aclrtMalloc", address, size_bytes, HUGE_PAGES_FIRST)
        self._address, self._capacity_bytes = address.value, size_bytes

    def _free(self) -> None:
        if self._address:
            self._acl.release("aclrtFree", self._address)
        self._address, self._capacity_bytes = None, 0


class Dataset:
    """The buffers of all inputs or of all outputs, in the runtime's order. `undo` releases them."""

    def __init__(self, context: Context, sizes_bytes: Sequence[int], undo: ExitStack) -> None:
        self.handle = context.acl.get("aclmdlCreateDataset")
        undo.callback(context.acl.release, "aclmdlDestroyDataset", self.handle)
        self.buffers = [Buffer(context, size_bytes, undo) for size_bytes in sizes_bytes]
        for buffer in self.buffers:
            context.acl.call("aclmdlAddDatasetBuffer", self.handle, buffer.handle)
