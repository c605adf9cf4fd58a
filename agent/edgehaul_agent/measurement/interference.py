"""What else happened on the device during a measurement."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Optional

from edgehaul_agent.sensors.system import parse_stat
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_core.measurement import InterferenceReport

_LEAST_S = 0.5
"""The kernel counts CPU time in ticks of 10 ms, which is too coarse for a shorter measurement."""


class InterferenceMeter:
    """Measures other load from the moment it is constructed. `pids` are the measurement's own workers."""

    def __init__(self, router: ModelRouter, pids: Sequence[int]) -> None:
        self._router, self._pids = router, pids
        self._began = time.monotonic()
        self._served = self._requests()
        self._others_s = self._others_busy_s()

    def ending(self) -> InterferenceReport:
        served = sum(count - self._served.get(key, 0) for key, count in self._requests().items())
        elapsed_s, before_s, after_s = time.monotonic() - self._began, self._others_s, self._others_busy_s()
        cores = None
        if before_s is not None and after_s is not None and elapsed_s >= _LEAST_S:
            cores = max(after_s - before_s, 0) / elapsed_s
        return InterferenceReport(_peaks_bytes(self._pids), served, cores)

    def _requests(self) -> dict[object, int]:
        totals = {supervisor: supervisor.statistics.totals for supervisor in self._router.all()}
        return {supervisor: counts.successes + counts.failures for supervisor, counts in totals.items()}

    def _others_busy_s(self) -> Optional[float]:
        with suppress(OSError, ValueError, IndexError):
            busy, _ = parse_stat(Path("/proc/stat").read_text())
            own = sum(
                sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
                for pid in (os.getpid(), *self._pids)
            )
            return (busy - own) / os.sysconf("SC_CLK_TCK")
        return None


def _peaks_bytes(pids: Sequence[int]) -> tuple[int, ...]:
    with suppress(OSError, IndexError):
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
        return tuple(int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024 for status in statuses)
    return ()
