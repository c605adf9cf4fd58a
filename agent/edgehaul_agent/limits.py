"""Limits on inference requests that hold on every path. Beyond a limit, a request is refused instead of queued."""

from __future__ import annotations

import resource
import threading
from contextlib import suppress

from edgehaul_agent.sensors import memory
from edgehaul_core.errors import BusyError, OutOfMemoryError
from edgehaul_core.files import format_size

MAX_MODEL_REQUESTS = 224
"""For one model, from all ports together, or from one process on the device. It is lower than a listener's limit on
calls, so that one overloaded model leaves room for the others."""
MAX_CHANNELS = 1024
"""For one model, from all processes on the device together."""
MAX_MODEL_BYTES = 256 * 2**20
MAX_HELD_BYTES = 512 * 2**20
COPIES = 4
"""The copies in memory of a request from a port: the message, its tensors, the shared memory and the runtime's."""
SEND_FEWER = "Send fewer at once, or try again later."

_UNCHECKED_BYTES = 2 * 2**20
_RESERVE_BYTES = 32 * 2**20
_OPEN_FILES = 16_384


def allow_many_channels() -> None:
    """Raise this process's limit on open files, which is often 1,024, and which workers inherit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


class QueueLimits:
    """Limits the inference requests that are running or waiting, across all listeners.

    A byte limit applies only once it has been reached, and never to a model's only request. A request is therefore
    never refused here for its size alone.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sizes: dict[str, list[int]] = {}
        self._total_bytes = 0

    def add(self, model: str, size_bytes: int) -> None:
        with self._lock:
            if model in self._sizes:
                self._require_room(model, self._sizes[model])
            self._sizes.setdefault(model, []).append(size_bytes)
            self._total_bytes += size_bytes

    def remove(self, model: str, size_bytes: int) -> None:
        with self._lock:
            self._total_bytes -= size_bytes
            self._sizes[model].remove(size_bytes)
            if not self._sizes[model]:
                del self._sizes[model]

    def _require_room(self, model: str, sizes: list[int]) -> None:
        if len(sizes) >= MAX_MODEL_REQUESTS:
            raise BusyError(f"{model!r} has {len(sizes)} requests queued already", hint=SEND_FEWER)
        if sum(sizes) >= MAX_MODEL_BYTES:
            raise BusyError(f"{model!r} has {format_size(sum(sizes))} of requests queued already", hint=SEND_FEWER)
        if self._total_bytes >= MAX_HELD_BYTES:
            raise BusyError(
                f"the agent has {format_size(self._total_bytes)} of requests queued already", hint=SEND_FEWER
            )


def require_memory_for(request_bytes: int, copies: int = COPIES) -> None:
    """Refuse a request that needs so much memory that the kernel would kill a worker."""
    if request_bytes <= _UNCHECKED_BYTES:
        return
    needed, available = copies * request_bytes + _RESERVE_BYTES, memory.available_bytes()
    if available is not None and available < needed:
        raise OutOfMemoryError(
            f"a request of {format_size(request_bytes)} needs {format_size(needed)} of memory, "
            f"and the device has {format_size(available)} available",
            hint="Send less at once.",
        )
