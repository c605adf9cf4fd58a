"""Request statistics of one release: running totals, and figures for the last minute.

They lie in shared memory. The worker counts the requests that it responds to, whichever way they came, and the agent
counts those that no worker responded to. Each writes to a record of its own, and a reader adds up both.
"""

from __future__ import annotations

import math
import threading
import time
from bisect import bisect_left
from typing import NamedTuple, Optional

from edgehaul_agent.worker.shared_memory import SharedWords
from edgehaul_core.messages import LATENCY_BOUNDS_S, TRAFFIC_WINDOW_S, Traffic

_BOUNDS_NS = [round(bound_s * 1e9) for bound_s in LATENCY_BOUNDS_S]
_KEPT_LATENCIES = 1000
_KEPT_SECONDS = TRAFFIC_WINDOW_S + 1

# A record is these counters, a count for each latency bucket, (second, requests, failures, live requests, live
# failures) for each recent second, and a ring of (second, latency) for the latest successes. Three words that both
# sides write follow the records.
_SUCCESS_NS, _FAILURES, _FAILURE_NS, _QUEUE_NS, _COMPUTE_NS, _EXECUTIONS, _REJECTIONS, _LAST_NS, _RING, _BUCKETS = (
    range(10)
)
_SECONDS = _BUCKETS + len(_BOUNDS_NS) + 1
_SECOND_WORDS = 5
_LATENCIES = _SECONDS + _SECOND_WORDS * _KEPT_SECONDS
_RECORD_WORDS = _LATENCIES + 2 * _KEPT_LATENCIES
_STREAK, _LAST_LIVE_SUCCESS, _LAST_LIVE_FAILURE, _WORDS = range(2 * _RECORD_WORDS, 2 * _RECORD_WORDS + 4)


class LiveOutcomes(NamedTuple):
    """`requests` and `failures` are those of the last minute. `streak` counts the failures since the last success."""

    requests: int
    failures: int
    streak: int
    since_success_s: float
    since_failure_s: float


class Totals(NamedTuple):
    """`executions` counts the runs of the model, of which one may serve several requests."""

    successes: int
    success_ns: int
    failures: int
    failure_ns: int
    queue_ns: int
    compute_ns: int
    executions: int
    last_unix_s: float


class Statistics(SharedWords):
    """The agent makes one, and each worker of the release opens it by its `descriptor`."""

    def __init__(self, descriptor: Optional[int] = None) -> None:
        super().__init__(_WORDS, descriptor)
        self._records = self.words[:_RECORD_WORDS], self.words[_RECORD_WORDS:_STREAK]
        self._own = self._records[descriptor is not None]
        self._lock = threading.Lock()
        self._began = time.monotonic()

    def succeeded(self, total_ns: int, queue_ns: int, compute_ns: int, executions: int = 1, live: bool = True) -> None:
        own = self._own
        with self._lock:
            second = self._count(0, live)
            own[_SUCCESS_NS] += total_ns
            own[_QUEUE_NS] += queue_ns
            own[_COMPUTE_NS] += compute_ns
            own[_EXECUTIONS] += executions
            own[_BUCKETS + bisect_left(_BOUNDS_NS, total_ns)] += 1
            place = own[_RING] = (own[_RING] + 2) % (2 * _KEPT_LATENCIES)
            own[_LATENCIES + place + 1] = total_ns
            own[_LATENCIES + place] = second

    def failed(self, total_ns: int, *, rejected: bool, live: bool = True) -> None:
        """Count a failed request. `rejected` means that the caller was at fault."""
        own = self._own
        with self._lock:
            self._count(1, live)
            own[_FAILURES] += 1
            own[_FAILURE_NS] += total_ns
            own[_REJECTIONS] += rejected

    @property
    def totals(self) -> Totals:
        return self._totals(self._sums())

    def traffic(self) -> Traffic:
        now, sums = time.monotonic(), self._sums()
        totals, first = self._totals(sums), int(now) - TRAFFIC_WINDOW_S
        recent, latencies = [], []
        for words in (record.tolist() for record in self._records):
            recent += [
                words[at + 1 : at + 3] for at in range(_SECONDS, _LATENCIES, _SECOND_WORDS) if words[at] >= first
            ]
            ring = zip(words[_LATENCIES::2], words[_LATENCIES + 1 :: 2])
            latencies += [latency_ns for second, latency_ns in ring if latency_ns and second >= first]
        latencies.sort()
        return Traffic(
            requests=totals.successes + totals.failures,
            failures=totals.failures,
            rejections=min(sums[_REJECTIONS], totals.failures),
            latency_sum_s=totals.success_ns / 1e9,
            latency_counts=tuple(sums[_BUCKETS:]),
            rate_hz=sum(requests for requests, _ in recent) / max(now - max(first, self._began), 1),
            recent_failures=sum(failures for _, failures in recent),
            p50_ms=_percentile_ms(latencies, 0.5),
            p99_ms=_percentile_ms(latencies, 0.99),
        )

    def live_outcomes(self) -> LiveOutcomes:
        now = time.monotonic()
        seconds = [record[at : at + 5] for record in self._records for at in range(_SECONDS, _LATENCIES, _SECOND_WORDS)]
        recent = [words for words in seconds if words[0] >= int(now) - TRAFFIC_WINDOW_S]
        streak, success_s, failure_s = self.words[_STREAK:].tolist()
        requests, failures = (sum(words[place] for words in recent) for place in (3, 4))
        return LiveOutcomes(requests, failures, streak, now - success_s, now - failure_s)

    def _sums(self) -> list[int]:
        return [sum(pair) for pair in zip(*(record[:_SECONDS].tolist() for record in self._records))]

    def _totals(self, sums: list[int]) -> Totals:
        last_unix_s = max(record[_LAST_NS] for record in self._records) / 1e9
        return Totals._make([sum(sums[_BUCKETS:]), *sums[_SUCCESS_NS : _EXECUTIONS + 1], last_unix_s])

    def _count(self, failures: int, live: bool) -> int:
        """Count a request in the present second, and return that second."""
        own, second = self._own, int(time.monotonic())
        at = _SECONDS + _SECOND_WORDS * (second % _KEPT_SECONDS)
        if own[at] != second:
            own[at + 1] = own[at + 2] = own[at + 3] = own[at + 4] = 0
            own[at] = second
        own[at + 1] += 1
        own[at + 2] += failures
        if live:
            own[at + 3] += 1
            own[at + 4] += failures
            self.words[_STREAK] = failures and self.words[_STREAK] + 1
            self.words[_LAST_LIVE_SUCCESS + failures] = second
        own[_LAST_NS] = time.time_ns()
        return second


def _percentile_ms(sorted_ns: list[int], share: float) -> Optional[float]:
    return sorted_ns[math.ceil(share * len(sorted_ns)) - 1] / 1e6 if sorted_ns else None
