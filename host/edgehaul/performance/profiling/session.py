"""The results of one profile."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt

from edgehaul.performance.profiling.layers import Layer
from edgehaul_core.manifest import RunOptions
from edgehaul_core.measurement import TimingPlan
from edgehaul_core.messages import Build
from edgehaul_core.telemetry import Hardware

SAMPLES_NEEDED = {"p50": 7, "p90": 64, "p99": 662}
"""With fewer, the chance that at most one sample (for p50, none) lies above the true percentile exceeds 1%."""


@dataclass(frozen=True, eq=False)
class Timings:
    """Every sample of one point, in order. Starts count from the beginning of that point's timing."""

    start_ns: npt.NDArray[np.int64]
    latency_ns: npt.NDArray[np.int64]


@dataclass(frozen=True)
class Latency:
    """In milliseconds."""

    p50: float
    p90: float
    p99: float
    mean: float
    min: float
    max: float

    @classmethod
    def of(cls, latency_ns: npt.NDArray[np.int64]) -> Latency:
        figures = (*np.percentile(latency_ns, [50, 90, 99]), latency_ns.mean(), latency_ns.min(), latency_ns.max())
        return cls(*(float(figure) / 1e6 for figure in figures))


@dataclass(frozen=True)
class Moment:
    """One sensor sample of the parts that ran the model: their highest temperature and highest clock rate."""

    at_s: float
    temperature_c: float | None
    clock_mhz: float | None


@dataclass(frozen=True)
class Flag:
    """A condition that affects the figures. If `spoils` is set, they do not show what the device can do."""

    kind: str
    text: str
    spoils: bool


@dataclass(frozen=True, kw_only=True)
class Point:
    """One setting of a sweep, or the only one. `label` names what the user chose for it, and may be empty."""

    label: str
    run: RunOptions
    input_shapes: dict[str, tuple[int, ...]]
    runs: int
    latency_ms: Latency
    throughput_per_s: float
    first_load_ms: float
    warm_load_ms: float | None
    first_inference_ms: float
    copy_ms: float | None
    compute_ms: float | None
    peak_memory_bytes: int | None
    sensors: tuple[Moment, ...]
    flags: tuple[Flag, ...]

    @property
    def too_few_samples(self) -> tuple[str, ...]:
        return tuple(name for name, needed in SAMPLES_NEEDED.items() if self.runs < needed)

    @property
    def spoiled(self) -> bool:
        return any(flag.spoils for flag in self.flags)


@dataclass(frozen=True, kw_only=True)
class Session:
    """`version` is unset for a file. `digest` is that of the file that the user named. Early sessions lack `build`.

    `layers` are the first point's, in the order of execution; `layers_mapped_share` is the share of their time that has
    source nodes. `timings` has an entry for each point, except in a listing.
    """

    id: str = ""
    started_unix_s: float
    device: str
    model: str
    version: int | None
    digest: str
    backend: str
    provider: str
    simulated: bool
    runtime: str
    agent_version: str
    hardware: Hardware | None
    plan: TimingPlan
    round_trip_ms: float
    points: tuple[Point, ...]
    layers: tuple[Layer, ...]
    layers_mapped_share: float
    no_layers_reason: str | None
    vendor_files: tuple[str, ...] = ()
    omissions: tuple[str, ...] = ()
    build: Build | None = None
    timings: tuple[Timings, ...] = field(default=(), compare=False, repr=False)

    @property
    def latency_ms(self) -> Latency:
        return self.points[0].latency_ms

    @property
    def title(self) -> str:
        version = "" if self.version is None else f" v{self.version}"
        return f"{self.model}{version} on {self.device}{' (simulated)' if self.simulated else ''}"

    @property
    def mode(self) -> str:
        if self.plan.rate_hz:
            return f"{self.plan.rate_hz:g} requests/s"
        return f"{self.plan.clients} clients" if self.plan.clients > 1 else "back to back"

    @property
    def warnings(self) -> tuple[str, ...]:
        flags = (
            f"{point.label + ': ' if len(self.points) > 1 else ''}{'spoiled: ' if flag.spoils else ''}{flag.text}"
            for point in self.points
            for flag in point.flags
        )
        return (*flags, *self.omissions)
