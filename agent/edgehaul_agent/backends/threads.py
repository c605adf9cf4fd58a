"""How many threads compute, and on which cores."""

from __future__ import annotations

import os
from typing import Optional

from edgehaul_agent.sensors import cpu
from edgehaul_core.manifest import RunOptions

_MAX_DEFAULT_CONCURRENCY = 4
"""Each request that computes holds its own activations in memory."""
_MAX_COPIED_BYTES = 16 * 2**20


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
    """For a runtime whose requests share one pool of threads.

    One request rarely keeps all the cores busy, and a core idles while a caller prepares its next request.
    """
    cores = len(os.sched_getaffinity(0))
    return min(max(cores // options.threads, 1) if options.threads else 2 * cores, _MAX_DEFAULT_CONCURRENCY)


def crowded_at(options: RunOptions, weight_bytes: int) -> Optional[int]:
    """With a request on every core, the pool's threads only take time from them as they spin and hand over work.

    That costs a small model up to a third of its rate, and a large one, whose second copy would be dear, little.
    """
    cores = len(os.sched_getaffinity(0))
    return cores if cores > 1 and options.threads is None and weight_bytes <= _MAX_COPIED_BYTES else None
