"""Request statistics of one release: running totals, and figures for the last minute."""

from __future__ import annotations

import math
import threading
import time
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple, Optional

from edgehaul_core.messages import LATENCY_BOUNDS_S, TRAFFIC_WINDOW_S, Traffic

_KEPT_LATENCIES = 1000


class Totals(NamedTuple):
    successes: int = 0
    success_ns: int = 0
    failures: int = 0
    failure_ns: int = 0
    queue_ns: int = 0
    compute_ns: int = 0
    last_unix_s: float = 0.0


@dataclass
class _Second:
    number: int
    requests: int = 0
    failures: int = 0


class Statistics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.totals = Totals()
        self._began = time.monotonic()
        self._rejections = 0
        self._latency_counts = [0] * (len(LATENCY_BOUNDS_S) + 1)
        self._seconds: deque[_Second] = deque(maxlen=TRAFFIC_WINDOW_S + 1)
        self._latencies: deque[tuple[int, int]] = deque(maxlen=_KEPT_LATENCIES)

    def succeeded(self, total_ns: int, queue_ns: int, compute_ns: int) -> None:
        with self._lock:
            old = self.totals
            self.totals = Totals(
                successes=old.successes + 1,
                success_ns=old.success_ns + total_ns,
                failures=old.failures,
                failure_ns=old.failure_ns,
                queue_ns=old.queue_ns + queue_ns,
                compute_ns=old.compute_ns + compute_ns,
                last_unix_s=time.time(),
            )
            self._latency_counts[bisect_left(LATENCY_BOUNDS_S, total_ns / 1e9)] += 1
            self._latencies.append((self._count().number, total_ns))

    def failed(self, total_ns: int, *, rejected: bool) -> None:
        """Count a failed request. `rejected` means that the caller was at fault."""
        with self._lock:
            old = self.totals
            self.totals = old._replace(
                failures=old.failures + 1, failure_ns=old.failure_ns + total_ns, last_unix_s=time.time()
            )
            self._rejections += rejected
            self._count().failures += 1

    def traffic(self) -> Traffic:
        with self._lock:
            now, totals = time.monotonic(), self.totals
            first = int(now) - TRAFFIC_WINDOW_S
            recent = [second for second in self._seconds if second.number >= first]
            latencies = sorted(latency_ns for number, latency_ns in self._latencies if number >= first)
            return Traffic(
                requests=totals.successes + totals.failures,
                failures=totals.failures,
                rejections=self._rejections,
                latency_sum_s=totals.success_ns / 1e9,
                latency_counts=tuple(self._latency_counts),
                rate_hz=sum(second.requests for second in recent) / max(now - max(first, self._began), 1),
                recent_failures=sum(second.failures for second in recent),
                p50_ms=_percentile_ms(latencies, 0.5),
                p99_ms=_percentile_ms(latencies, 0.99),
            )

    def _count(self) -> _Second:
        number = int(time.monotonic())
        if not self._seconds or self._seconds[-1].number != number:
            self._seconds.append(_Second(number))
        self._seconds[-1].requests += 1
        return self._seconds[-1]


def _percentile_ms(sorted_ns: list[int], share: float) -> Optional[float]:
    return sorted_ns[math.ceil(share * len(sorted_ns)) - 1] / 1e6 if sorted_ns else None
