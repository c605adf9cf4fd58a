"""Each kernel's time, by the device's own clock. tinygrad cuts kernels across nodes, and keeps no trace of them."""

# mypy: allow-untyped-calls

from __future__ import annotations

import statistics
import time
from typing import Any

from tinygrad.engine.realize import ExecContext, pm_exec
from tinygrad.helpers import ansistrip
from tinygrad.uop import Ops

from edgehaul_core.measurement import TracedLayer

_RUNS = 20
_SPAN_S = 1.0
_KINDS = {"r": "reduction", "E": "elementwise"}


def time_kernels(captured: Any, unit: str) -> tuple[TracedLayer, ...]:
    """Replays a captured sequence, which must not be batched into graphs, waiting for each kernel."""
    context, calls = ExecContext(update_stats=False, jit=True, wait=True), captured.linear.src
    runs: list[list[float]] = []
    deadline = time.monotonic() + _SPAN_S
    while not runs or (len(runs) < _RUNS and time.monotonic() < deadline):
        runs.append([sum(filter(None, pm_exec.rewrite(call, context) or ())) for call in calls])
    layers: list[TracedLayer] = []
    for call, times_s in zip(calls, zip(*runs)):
        if call.src[0].op is Ops.PROGRAM:
            name = ansistrip(call.src[0].arg.name)
            kind, time_ns = _KINDS.get(name.partition("_")[0], "kernel"), round(1e9 * statistics.median(times_s))
            # Kernels of one shape share a name.
            layers.append(TracedLayer(f"{name}#{len(layers)}", kind, time_ns, unit))
    return tuple(layers)
