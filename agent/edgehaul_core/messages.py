"""What host and agent tell each other. `protos/agent.proto` documents each field, under the same name."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Optional, TypeVar

from edgehaul_core.comparison import OutputComparison
from edgehaul_core.live import (
    AutomaticRollback,
    Probation,
    ProbationStatus,
    RequestError,
    SwitchPolicy,
    TrafficComparison,
)
from edgehaul_core.manifest import Manifest
from edgehaul_core.telemetry import Hardware, Telemetry
from edgehaul_core.tensors import TensorSpec

_Switched = TypeVar("_Switched", bound=Any)
PASSED, SKIPPED = "passed", "skipped"
LOADING, SERVING, UNLOADED, FAILED = "loading", "serving", "unloaded", "failed"
HEALTHY, DEGRADED, UNREACHABLE = "healthy", "degraded", "unreachable"
WAITING, CURRENT, HELD, UPDATING, REFUSED = "waiting", "current", "held", "updating", "refused"
FOLLOWING_STATES = (WAITING, CURRENT, HELD, UPDATING, FAILED, REFUSED, UNREACHABLE)
DEFAULT_KEEP_RELEASES = 8
MAX_MODELS_TOGETHER = 48
"""A rollout holds two calls open for each, and an agent takes 128."""
ENROLMENT_NAME = "enrolment.json"
"""The file by which a bundle tells an agent what to follow, where no call can."""


@dataclass(frozen=True)
class AgentInfo:
    version: str
    protocol: int
    oldest_protocol: int
    pid: int
    hostname: str
    machine: str
    python: str
    clock_unix_s: float
    device_id: str
    certificate_expires_unix_s: Optional[float] = None


@dataclass(frozen=True)
class Metrics:
    """`address` serves /metrics, and `url` takes remote writes. `device` and `groups` are labels."""

    address: Optional[str] = None
    url: Optional[str] = None
    authorization: Optional[str] = field(default=None, repr=False)
    authority: Optional[str] = None
    interval_s: Optional[float] = None
    device: Optional[str] = None
    groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Network:
    """The ports that an agent opens beside its Unix socket, and its certificates."""

    direct_address: Optional[str] = None
    inference_address: Optional[str] = None
    certificate: Optional[str] = None
    authority: Optional[str] = None
    metrics: Optional[Metrics] = None
    http_address: Optional[str] = None
    client_socket: Optional[str] = None


@dataclass(frozen=True)
class DeviceSettings:
    device_index: int = 0
    soc: Optional[str] = None
    keep_releases: int = DEFAULT_KEEP_RELEASES
    require_check: Optional[bool] = None
    recent_requests: Optional[int] = None


@dataclass(frozen=True)
class Capabilities:
    """What a back end's runtime accepts on one device."""

    backend: str
    formats: tuple[str, ...]
    runtime: str
    simulated: bool = False
    soc: Optional[str] = None
    max_ir_version: Optional[int] = None
    max_opsets: dict[str, int] = field(default_factory=dict)
    machine: str = ""
    cpu_features: tuple[str, ...] = ()
    max_ort_format_version: Optional[int] = None
    run_options: tuple[str, ...] = ()
    accelerator: Optional[str] = None
    emulated: Optional[bool] = None


@dataclass(frozen=True)
class TypeConstraint:
    name: str
    allowed: tuple[str, ...]


@dataclass(frozen=True)
class Kernel:
    """A runtime's code for one operator, in a range of opsets and for some types."""

    op: str
    domain: str
    first_opset: int
    last_opset: Optional[int] = None
    types: tuple[TypeConstraint, ...] = ()


@dataclass(frozen=True)
class KernelList:
    runtime: str
    kernels: tuple[Kernel, ...] = ()
    unlisted_reason: str = ""


@dataclass(frozen=True)
class Description:
    """A model as the device's runtime reports it."""

    format: str
    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    backend: str
    provider: str
    simulated: bool = False
    note: str = ""
    runnable: bool = True
    soc: Optional[str] = None
    format_version: Optional[str] = None
    encrypted: Optional[bool] = None
    cpu_node_share: Optional[float] = None
    tuning: Optional[str] = None
    other_inputs: Optional[tuple[TensorSpec, ...]] = None


@dataclass(frozen=True)
class CheckResult:
    """`status` is passed or skipped; a failed check is a CheckFailedError."""

    status: str
    reason: str = ""
    samples: int = 0
    outputs: tuple[OutputComparison, ...] = ()


@dataclass(frozen=True)
class MeasuredAccuracy:
    """The `metric`, top-1 or mAP, on `samples` pictures of the labelled `data`."""

    metric: str
    value: float
    samples: int
    data: str

    def __str__(self) -> str:
        return f"{self.metric} {self.value:.3f} on {self.samples} pictures of {self.data}"


@dataclass(frozen=True)
class PushedModel:
    manifest: Manifest
    accuracy: Optional[MeasuredAccuracy] = None
    policy: Optional[SwitchPolicy] = None


@dataclass(frozen=True)
class RestoredModel:
    """With no `version`, the model is removed."""

    model: str
    version: Optional[int]
    unloaded: bool = False


@dataclass(frozen=True)
class Companion:
    """Another model of the same switch: the release that it got, and the version that it had before."""

    model: str
    version: int
    identity: str
    previous_version: Optional[int] = None


@dataclass(frozen=True)
class Release:
    """A manifest as one device numbered, described and checked it."""

    version: int
    manifest: Manifest
    settings: DeviceSettings
    description: Description
    check: CheckResult
    pushed_unix_s: float
    pushed_by: str
    rollout: Optional[str] = None
    accuracy: Optional[MeasuredAccuracy] = None
    companions: Optional[tuple[Companion, ...]] = None
    probation: Optional[Probation] = None
    automatic_rollback: Optional[AutomaticRollback] = None

    @property
    def sample_kind(self) -> Optional[str]:
        """Whether its check ran on "real" or on "generated" samples; None if it ran on none."""
        return self.manifest.check.sample_kind if self.check.samples else None


@dataclass(frozen=True)
class Activation:
    release: Release
    previous_version: Optional[int]
    changed: bool
    warnings: tuple[str, ...] = ()
    together: tuple[Activation, ...] = ()
    rehearsal: Optional[TrafficComparison] = None
    shadow: Optional[TrafficComparison] = None


def as_one(results: Sequence[_Switched]) -> _Switched:
    """The result of a switch: that of its first model, with the others under `together`."""
    return replace(results[0], together=tuple(results[1:]))


def each_of(result: _Switched) -> list[_Switched]:
    """The inverse of `as_one`."""
    return [replace(result, together=()), *result.together]


@dataclass(frozen=True)
class History:
    """The releases that a device keeps of one model, oldest first.

    `earlier_versions` are those that repeated rollbacks would serve, in that order.
    """

    releases: tuple[Release, ...]
    active_version: int
    earlier_versions: tuple[int, ...] = ()

    @property
    def active(self) -> Release:
        return next(release for release in self.releases if release.version == self.active_version)


TRAFFIC_WINDOW_S = 60
LATENCY_BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)


@dataclass(frozen=True)
class Traffic:
    """A release's requests: totals since it was loaded, and figures for the last minute."""

    requests: int = 0
    failures: int = 0
    rejections: int = 0
    latency_sum_s: float = 0.0
    latency_counts: tuple[int, ...] = ()
    rate_hz: float = 0.0
    recent_failures: int = 0
    p50_ms: Optional[float] = None
    p99_ms: Optional[float] = None


@dataclass(frozen=True)
class Build:
    """What tells the releases of one file apart. `settings` are the main options behind `identity`, for people."""

    identity: str
    file: str
    settings: tuple[str, ...] = ()

    @classmethod
    def of(cls, manifest: Manifest) -> Build:
        run = {name: value for name, value in vars(manifest.options).items() if value}
        settings = [f"target {manifest.target}"] if manifest.target else []
        # The agent keeps the compiler's report without validating it.
        with suppress(KeyError, TypeError):
            report = manifest.compiled or {}
            settings += [f"quantize {report['quantization']['method']}"] if report["quantization"] else []
            settings += ["layout nhwc" for one in report["passes"] if one["name"] == "nhwc-layout" and one["changed"]]
        if manifest.compiled is None and manifest.source.path.lower().endswith(".onnx"):
            settings.append("not compiled")
        for name, value in run.items():
            words = name.removesuffix("_s").replace("_", " ")
            settings.append(words if value is True or name == "tuner_file" else f"{words} {value}")
        return cls(manifest.identity, manifest.source.path, tuple(settings))


@dataclass(frozen=True)
class ModelStatus:
    name: str
    version: int
    digest: str
    state: str
    backend: str
    provider: str
    simulated: bool
    check: str
    worker_pid: Optional[int] = None
    restarts: int = 0
    last_failure: Optional[str] = None
    pushed_provider: Optional[str] = None
    traffic: Optional[Traffic] = None
    damaged: bool = False
    check_sample_kind: Optional[str] = None
    concurrency: Optional[int] = None
    max_batch: Optional[int] = None
    recent_requests: int = 0
    errors: tuple[RequestError, ...] = ()
    input_drift: Optional[float] = None
    probation: Optional[ProbationStatus] = None
    automatic_rollback: Optional[AutomaticRollback] = None
    build: Optional[Build] = None
    pushed_unix_s: Optional[float] = None


@dataclass(frozen=True)
class Following:
    """How a device fares with one tag of a registry.

    `state` is waiting, current, held, updating, failed, refused or unreachable.
    """

    address: str
    state: str
    detail: str = ""
    model: Optional[str] = None
    last_contact_unix_s: Optional[float] = None
    interval_s: Optional[float] = None
    edition: Optional[int] = None
    polled: bool = False
    hold: Optional[str] = None


@dataclass(frozen=True)
class Health:
    state: str
    reasons: tuple[str, ...]
    models: tuple[ModelStatus, ...] = ()
    disk_free_bytes: Optional[int] = None
    memory_available_bytes: Optional[int] = None
    hardware: Optional[Hardware] = None
    telemetry: Optional[Telemetry] = None
    following: tuple[Following, ...] = ()
    reason_codes: tuple[str, ...] = ()
    excused_reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class LogLine:
    unix_s: float
    level: str
    model: Optional[str]
    text: str
