"""Running totals of one release's requests."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Totals:
    successes: int = 0
    success_ns: int = 0
    failures: int = 0
    failure_ns: int = 0
    queue_ns: int = 0
    compute_ns: int = 0
    last_unix_s: float = 0.0


class Statistics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.totals = Totals()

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

    def failed(self, total_ns: int) -> None:
        with self._lock:
            old = self.totals
            self.totals = replace(
                old, failures=old.failures + 1, failure_ns=old.failure_ns + total_ns, last_unix_s=time.time()
            )
