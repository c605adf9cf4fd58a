"""What a measurement asks and answers. `protos/lab.proto` documents each field, under the same name."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional, Union

from edgehaul_core.comparison import OutputComparison
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import MAX_TIMEOUT_S, Manifest
from edgehaul_core.messages import Description, DeviceSettings
from edgehaul_core.telemetry import Telemetry

MAX_SAMPLES = 5_000_000
"""For one subject. Every sample is kept, so timing ends there."""
MAX_CLIENTS = 256
MAX_SUBJECTS = 8
MIN_RATE_HZ = 0.01
MAX_PROFILER_FILES = 10_000
MAX_PROFILER_BYTES = 2**30


@dataclass(frozen=True)
class LeaseState:
    token: Optional[str] = None
    holder: str = ""
    purpose: str = ""
    held_s: float = 0.0
    ahead: int = 0


@dataclass(frozen=True)
class MeasuredModel:
    manifest: Manifest
    settings: DeviceSettings
    inputs: Optional[str] = None


@dataclass(frozen=True)
class TimingPlan:
    runs: int = 1
    duration_s: float = 0.0
    limit_s: Optional[float] = None
    warm_up_runs: int = 5
    rate_hz: Optional[float] = None
    clients: int = 1
    reload: bool = False
    saturated: Optional[bool] = None

    def __post_init__(self) -> None:
        for holds, rule in (
            (0 < self.runs <= MAX_SAMPLES, f"--runs must be from 1 to {MAX_SAMPLES}"),
            (0 <= self.warm_up_runs <= MAX_SAMPLES, f"--warm-up must be from 0 to {MAX_SAMPLES}"),
            (0 <= self.duration_s <= MAX_TIMEOUT_S, f"--duration must be from 0 to {MAX_TIMEOUT_S:g} s"),
            (self.rate_hz is None or MIN_RATE_HZ <= self.rate_hz < 1e6, f"--rate must be from {MIN_RATE_HZ} to 1e6"),
            (0 < self.clients <= MAX_CLIENTS, f"--clients must be from 1 to {MAX_CLIENTS}"),
            (self.rate_hz is None or self.clients == 1, "--rate and --clients exclude each other"),
        ):
            if not holds:
                raise UsageError(rule)


@dataclass(frozen=True)
class Loading:
    subject: int
    description: Description
    first_load_ns: int
    warm_load_ns: Optional[int]
    first_inference_ns: int


@dataclass(frozen=True)
class Batch:
    subject: int
    round: int
    start_ns: tuple[int, ...]
    latency_ns: tuple[int, ...]
    copy_ns: tuple[int, ...] = ()
    compute_ns: tuple[int, ...] = ()


@dataclass(frozen=True)
class SensorSample:
    at_s: float
    telemetry: Telemetry


@dataclass(frozen=True)
class InterferenceReport:
    peak_memory_bytes: tuple[int, ...]
    served_requests: int
    other_busy_cores: Optional[float] = None


TimingEvent = Union[Loading, Batch, SensorSample, InterferenceReport]
TIMING_EVENTS: dict[str, type[TimingEvent]] = {
    "loading": Loading,
    "batch": Batch,
    "sensors": SensorSample,
    "ending": InterferenceReport,
}


@dataclass(frozen=True)
class SampleResult:
    outputs: tuple[OutputComparison, ...]
    top1: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class TracedLayer:
    name: str
    op: str
    time_ns: int
    unit: str
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class LayerTrace:
    layers: tuple[TracedLayer, ...] = ()
    reason: str = ""
