"""Limits a transfer's rate, and the amount of data in flight."""

from __future__ import annotations

import threading
import time
from collections import deque

from edgehaul_core.files import CHUNK_BYTES
from edgehaul_core.transfer.messages import Receipt

_MIN_WINDOW_BYTES = 64 * 1024
_HORIZON_S = 1.5
_SHORTEST_MEASURE_S = 0.05
_LIMITED_PART_S = 0.05
_CODING_SHARE = 0.25
"""Each side also does I/O, hashing and encryption. Beyond this share of a core, compression slows the transfer."""


class FlowControl:
    """Allows as many unacknowledged bytes as the device received within `_HORIZON_S`, plus a small minimum.

    Keep-alive pings queue behind data. Without this limit, gRPC and SSH would buffer megabytes, and a slow link would
    be mistaken for a dead one.
    """

    def __init__(self, bwlimit_bytes_per_s: float | None = None) -> None:
        self.sent_bytes = 0
        self._limit = bwlimit_bytes_per_s
        self._changed = threading.Condition()
        self._acknowledged: deque[tuple[float, int]] = deque()
        self._decoding_s_per_byte = 0.0
        self._due = 0.0
        self._released = False

    def part_bytes(self) -> int:
        """The size for the next part."""
        with self._changed:
            limited = self._limit * _LIMITED_PART_S if self._limit else CHUNK_BYTES
            return int(min(CHUNK_BYTES, self._window() // 4, limited))

    def admit(self, size_bytes: int) -> bool:
        """Wait until a part may be sent. Return False if the transfer is over."""
        with self._changed:
            self._changed.wait_for(lambda: self._released or self.sent_bytes - self._taken_bytes() < self._window())
            if self._limit:
                self._due = max(self._due, time.monotonic() - _LIMITED_PART_S) + size_bytes / self._limit
                self._changed.wait_for(lambda: self._released, self._due - time.monotonic())
            self.sent_bytes += size_bytes
            return not self._released

    def acknowledge(self, receipt: Receipt) -> None:
        with self._changed:
            now = time.monotonic()
            self._decoding_s_per_byte = receipt.decoding_s_per_byte
            self._acknowledged.append((now, receipt.received_bytes))
            while self._acknowledged[0][0] < now - _HORIZON_S:
                self._acknowledged.popleft()
            self._changed.notify()

    def outruns(self, encoding_s_per_byte: float) -> bool:
        """Whether the link is so fast that encoding or decoding, whichever is slower, would hold it up."""
        with self._changed:
            elapsed_s = self._acknowledged[-1][0] - self._acknowledged[0][0] if self._acknowledged else 0.0
            coding_s = self._recent_bytes() * max(encoding_s_per_byte, self._decoding_s_per_byte)
            return elapsed_s >= _SHORTEST_MEASURE_S and coding_s > _CODING_SHARE * elapsed_s

    def release(self) -> None:
        with self._changed:
            self._released = True
            self._changed.notify()

    def _taken_bytes(self) -> int:
        return self._acknowledged[-1][1] if self._acknowledged else 0

    def _recent_bytes(self) -> int:
        return self._taken_bytes() - self._acknowledged[0][1] if self._acknowledged else 0

    def _window(self) -> int:
        return _MIN_WINDOW_BYTES + self._recent_bytes()
