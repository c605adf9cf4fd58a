"""Nameless files in memory, which processes share by passing a descriptor."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import weakref
from typing import Optional

# Python builds for old C libraries, such as conda's, lack os.memfd_create and these constants.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SEAL, _F_SEAL_SHRINK = 1033, 1, 2
_libc = ctypes.CDLL(None, use_errno=True)


def shared_memory(size_bytes: int = mmap.PAGESIZE) -> int:
    """The descriptor of a file that can grow and never shrink. A mapping of a shrunken file would end its process."""
    descriptor: int = _libc.memfd_create(b"edgehaul", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.ftruncate(descriptor, size_bytes)
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_SEAL)
    return descriptor


class SharedWords:
    """64-bit integers that a worker writes and its agent reads, also after the worker has died.

    With a `descriptor`, this is the other process's view of them.
    """

    def __init__(self, count: int, descriptor: Optional[int] = None) -> None:
        self.descriptor = shared_memory(8 * count) if descriptor is None else descriptor
        weakref.finalize(self, os.close, self.descriptor)
        self.words = memoryview(mmap.mmap(self.descriptor, 8 * count)).cast("q")
