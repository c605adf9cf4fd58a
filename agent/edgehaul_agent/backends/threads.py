"""How many threads compute, and on which cores."""

from __future__ import annotations

import os
from typing import Optional

from edgehaul_agent.sensors import cpu
from edgehaul_core.manifest import RunOptions

_MAX_DEFAULT_CONCURRENCY = 4
"""Each request that computes holds its own activations in memory."""


def claim_cores(options: RunOptions) -> Optional[int]:
    """The number of threads, or None where the runtime's own choice is as good.

    An operator waits for its slowest thread, so on unlike cores the worker keeps to the big ones while they suffice.
    """
    big = cpu.big_cores()
    if not big:
        return options.threads
    threads = options.threads or len(big)
    if threads <= len(big):
        os.sched_setaffinity(0, big)
    return threads


def default_concurrency(options: RunOptions) -> int:
    """For a runtime whose requests share one pool of threads. One request rarely keeps all the cores busy."""
    cores = len(os.sched_getaffinity(0))
    return min(max(cores // (options.threads or 1), 1), _MAX_DEFAULT_CONCURRENCY)
