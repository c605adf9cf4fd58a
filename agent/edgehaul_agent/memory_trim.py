"""Keeps the agent's own memory small, on boards where it competes with the models."""

from __future__ import annotations

import ctypes
import gc
import sys

TRIM_INTERVAL_S = 5.0
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def tune_allocator() -> None:
    """Have glibc keep freed memory from one request to the next, until `trim_allocator`. Call it first."""
    if _IS_GLIBC:
        # The interpreter runs one thread at a time, so more arenas would only waste memory.
        _libc.mallopt(_M_ARENA_MAX, 1)
        # Otherwise each copy of an image is faulted in anew, page by page. This is the most that glibc accepts.
        _libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20 if sys.maxsize > 2**32 else 2**19)
        _libc.mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


def trim_allocator() -> None:
    """A failed request's traceback can hold tensors and shared memory in a cycle, and an idle agent would keep it."""
    gc.collect()
    if _IS_GLIBC:
        _libc.malloc_trim(ctypes.c_size_t(0))
