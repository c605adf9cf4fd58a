"""Timing inferences inside the worker, so that no message passes between two of them."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from edgehaul_agent.backends.protocol import LoadedModel, Run, SplitsTime
from edgehaul_agent.worker.control import Burst
from edgehaul_core.measurement import Batch
from edgehaul_core.tensors import Tensors


def time_lanes(lanes: Sequence[Run], inputs: Tensors, burst: Burst) -> Batch:
    """Each run that ends within the burst gets the mean time between two responses.

    The first lane runs in this thread. No lane stops before each has ended a run, and none starts on a cold cache.
    """
    ready, counts = threading.Barrier(len(lanes)), [0] * len(lanes)

    def work(number: int) -> float:
        """Return the lane's runs for each nanosecond."""
        try:
            lanes[number](inputs)
        finally:
            ready.wait()
        began_ns = time.monotonic_ns()
        try:
            while not all(counts) or time.monotonic_ns() - began_ns < burst.span_ns:
                lanes[number](inputs)
                counts[number] += 1
        finally:
            counts[number] = max(counts[number], 1)  # A lane that has failed must not keep the others running.
        return counts[number] / (time.monotonic_ns() - began_ns)

    started_ns = time.monotonic_ns()
    with ThreadPoolExecutor(len(lanes)) as threads:
        others = threads.map(work, range(1, len(lanes)))
        interval_ns = round(1 / (work(0) + sum(others)))
    runs = min(sum(counts), burst.runs)
    return Batch(0, 0, (started_ns,) * runs, (interval_ns,) * runs)


def time_burst(model: LoadedModel, inputs: Tensors, burst: Burst) -> Batch:
    for _ in range(burst.unrecorded_runs):
        model.run(inputs)
    splitter = model if isinstance(model, SplitsTime) else None
    starts: list[int] = []
    latencies: list[int] = []
    splits: list[tuple[int, int]] = []
    end_ns, due_ns, backlog_ns = time.monotonic_ns() + burst.span_ns, burst.due_ns, burst.backlog_ns
    while len(starts) < burst.runs and (not starts or max(time.monotonic_ns(), due_ns) < end_ns):
        if burst.interval_ns and due_ns > (now_ns := time.monotonic_ns()):
            time.sleep((due_ns - now_ns) / 1e9)
        started_ns = time.monotonic_ns()
        model.run(inputs)
        latency_ns = time.monotonic_ns() - started_ns
        if burst.interval_ns:
            # A request that comes while the last is unanswered waits; an oversleep of ours is not its wait.
            latency_ns += backlog_ns
            due_ns, backlog_ns = due_ns + burst.interval_ns, max(latency_ns - burst.interval_ns, 0)
        starts.append(started_ns)
        latencies.append(latency_ns)
        if splitter:
            splits.append(splitter.last_split_ns())
    return Batch(0, 0, tuple(starts), tuple(latencies), tuple(s[0] for s in splits), tuple(s[1] for s in splits))
