"""The options of a profile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from edgehaul.common.paths import StrPath
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import TimingPlan

MAX_POINTS = 64
_DEFAULT_PLAN = TimingPlan(runs=1000, duration_s=1.0, limit_s=10.0)
"""Enough samples for p99 from a quick model, and a bounded wait for a slow one."""


@dataclass(frozen=True, kw_only=True)
class ProfileOptions:
    """docs/profiling.md explains each. Every combination of `threads`, `batches` and `input_shapes` is timed.

    `backend`, `params` and `compile` are for a file. `vendor_profile` is a folder on this host.
    """

    inputs: Samples | None = None
    images: ImageOptions = PLAIN_IMAGES
    runs: int | None = None
    duration_s: float | None = None
    rate_hz: float | None = None
    clients: int = 1
    warm_up_runs: int = _DEFAULT_PLAN.warm_up_runs
    threads: Sequence[int] = ()
    batches: Sequence[int] = ()
    input_shapes: Sequence[Mapping[str, Sequence[int]]] = ()
    layers: bool = True
    vendor_profile: StrPath | None = None
    backend: str | None = None
    params: StrPath | None = None
    compile: bool = True

    def __post_init__(self) -> None:
        self.plan()
        for threads in self.threads:
            RunOptions(threads=threads)
        sizes = [size for shapes in self.input_shapes for shape in shapes.values() for size in shape]
        if any(size < 1 for size in (*self.batches, *sizes)):
            raise UsageError("every size in --batch and --input-shape must be at least 1")
        points = (len(self.threads) or 1) * (len(self.batches) or 1) * (len(self.input_shapes) or 1)
        if points > MAX_POINTS:
            raise UsageError(f"the sweep has {points} points, and the limit is {MAX_POINTS}", hint="Split it.")

    def plan(self) -> TimingPlan:
        plan = _DEFAULT_PLAN
        if self.runs is not None or self.duration_s is not None:
            plan = TimingPlan(runs=1 if self.runs is None else self.runs, duration_s=self.duration_s or 0.0)
        return replace(plan, warm_up_runs=self.warm_up_runs, rate_hz=self.rate_hz, clients=self.clients, reload=True)
