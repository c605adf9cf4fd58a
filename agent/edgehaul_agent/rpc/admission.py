"""Limits on concurrent gRPC calls. Beyond a limit, a call is refused instead of being queued."""

from __future__ import annotations

import queue
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Optional

import grpc

from edgehaul_agent.limits import COPIES, SEND_FEWER
from edgehaul_agent.sensors import memory
from edgehaul_core.errors import BusyError
from edgehaul_core.wire.services import INFERRING, MAX_MESSAGE_BYTES

MAX_INFERENCE_CALLS = 256
MAX_WATCHES = 64
MAX_OTHER_CALLS = 128
THREADS = MAX_INFERENCE_CALLS + MAX_WATCHES + MAX_OTHER_CALLS + 32
"""The threads of one listener. Those beyond the call limits respond to health checks and refuse excess calls."""
MAX_ARRIVING = 16
"""A request's size is known only once it has been read, so only this many are read at a time."""
ARRIVAL_PATIENCE_S = 10.0
STALLED_S = 60.0
"""A request that has been arriving for this long is cancelled when another is refused for lack of a slot."""

_HEALTH_CHECKS = {"Check", "ServerLive", "ServerReady", "ModelReady", "Hello", "GetHealth"}


class _Slots:
    def __init__(self, count: int, what: str, patience_s: float = 0) -> None:
        # threading.Semaphore is written in Python, and every request passes here twice.
        self._free: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(count):
            self._free.put(None)
        self._refusal = f"this port has {count} {what} already"
        self._patience_s = patience_s

    def __enter__(self) -> None:
        try:
            self._free.get(timeout=self._patience_s)
        except queue.Empty:
            raise BusyError(self._refusal, hint=SEND_FEWER) from None

    def __exit__(self, *_: object) -> None:
        self._free.put(None)


class CallLimits:
    """Limits the open calls of one listener. Each kind of call has its own slots, and health checks need none."""

    def __init__(self) -> None:
        self._inference = _Slots(MAX_INFERENCE_CALLS, "inference calls open")
        self._watches = _Slots(MAX_WATCHES, "health watches open")
        self._others = _Slots(MAX_OTHER_CALLS, "management and metadata calls open")
        self._arriving = _Slots(MAX_ARRIVING, "slow requests arriving", ARRIVAL_PATIENCE_S)
        self._began: dict[grpc.ServicerContext, float] = {}

    def slot_for(self, method: str) -> AbstractContextManager[None]:
        """Return the slot to hold while a call of `method` is open."""
        if method in _HEALTH_CHECKS:
            return nullcontext()
        return self._inference if method in INFERRING else self._watches if method == "Watch" else self._others

    def read(self, method: str, messages: Iterator[bytes], context: grpc.ServicerContext) -> Optional[bytes]:
        """Read the single request of a unary call."""
        if method not in INFERRING:
            return next(messages, None)
        try:
            with self._arriving:
                self._began[context] = time.monotonic()
                return next(messages, None)
        except BusyError:
            for stalled, began in self._began.copy().items():
                if time.monotonic() - began > STALLED_S:
                    stalled.cancel()
            raise
        finally:
            self._began.pop(context, None)


def largest_message_bytes() -> int:
    """Return gRPC's message size limit.

    gRPC reads a whole message before we see its size, so gRPC itself must refuse one that would exhaust the memory.
    """
    available = memory.available_bytes()
    return MAX_MESSAGE_BYTES if available is None else min(max(available // COPIES, 64 * 2**20), MAX_MESSAGE_BYTES)
