"""The few varied, recent requests that a model has answered. They exist only in the agent's memory."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Iterable
from itertools import combinations

from edgehaul_agent.sensors import memory
from edgehaul_agent.worker.tap_messages import LiveRequest

MAX_BYTES = 64 * 2**20
MAX_AGE_S = 3600.0
_MEMORY_SHARE = 16
"""On a small board, a model's requests take at most this fraction of the available memory."""
_SMALL_BYTES = 2**20


class RecentRequests:
    def __init__(self, limit: int, requests: Iterable[LiveRequest] = ()) -> None:
        self.limit = limit
        self._lock = threading.Lock()
        self._requests: list[LiveRequest] = []
        for request in requests:
            self.add(request)

    def add(self, request: LiveRequest) -> None:
        with self._lock:
            kept = [*(each for each in self._requests if not is_same(each, request)), request]
            max_bytes = _max_bytes() if sum(each.size_bytes for each in kept) > _SMALL_BYTES else _SMALL_BYTES
            if request.size_bytes > max_bytes:
                return
            while len(kept) > self.limit or sum(each.size_bytes for each in kept) > max_bytes:
                kept.remove(_most_redundant(kept))
            self._requests = kept

    def current(self) -> list[LiveRequest]:
        """Oldest first. Calling it also forgets those that have grown too old."""
        with self._lock:
            self._requests = [each for each in self._requests if time.monotonic() - each.received_s < MAX_AGE_S]
            return list(self._requests)


def is_same(one: LiveRequest, other: LiveRequest) -> bool:
    return bool(one.checksums) and one.checksums == other.checksums and one.form == other.form


def _max_bytes() -> int:
    available = memory.available_bytes()
    return MAX_BYTES if available is None else min(MAX_BYTES, available // _MEMORY_SHARE)


def _most_redundant(requests: list[LiveRequest]) -> LiveRequest:
    """The older of the two most similar requests of the commonest form."""
    forms = [request.form for request in requests]
    ((form, count),) = Counter(forms).most_common(1)
    alike = [request for request, own in zip(requests, forms) if own == form or count == 1]
    return min(combinations(alike, 2), key=lambda pair: _distance(*pair), default=alike)[0]


def _distance(one: LiveRequest, other: LiveRequest) -> float:
    total = 0.0
    for name in one.summaries.keys() & other.summaries.keys():
        a, b = ((s.low, s.high, s.mean, s.contrast or 0.0) for s in (one.summaries[name], other.summaries[name]))
        total += sum(abs(x - y) for x, y in zip(a, b)) / (max(map(abs, a + b)) or 1.0)
    return total
