"""How much of a transfer may be under way at once."""

from __future__ import annotations

import threading
import time
from collections import deque

from edgehaul_core.files import CHUNK_BYTES

_MIN_WINDOW_BYTES = 64 * 1024
_HORIZON_S = 1.5


class Pace:
    """Allows as many unacknowledged bytes as the device took in the last moments, and a little more.

    Pings queue behind data. Left alone, gRPC and SSH would buffer megabytes, and a slow link would pass for dead.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._sent_bytes = 0
        self._acknowledged = deque([(time.monotonic(), 0)])
        self._released = False

    def next_size(self, left_bytes: int) -> int:
        """Wait for room, and return the size of the next chunk."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._released or self._sent_bytes - self._acknowledged[-1][1] < self._window()
            )
            size_bytes = min(left_bytes, CHUNK_BYTES, self._window() // 4)
            self._sent_bytes += size_bytes
            return size_bytes

    def acknowledge(self, total_bytes: int) -> None:
        with self._changed:
            now = time.monotonic()
            self._acknowledged.append((now, total_bytes))
            while self._acknowledged[0][0] < now - _HORIZON_S:
                self._acknowledged.popleft()
            self._changed.notify()

    def release(self) -> None:
        with self._changed:
            self._released = True
            self._changed.notify()

    def _window(self) -> int:
        return _MIN_WINDOW_BYTES + self._acknowledged[-1][1] - self._acknowledged[0][1]
