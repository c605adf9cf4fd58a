"""The names and meanings of the series. `docs/monitoring.md` lists their labels."""

from __future__ import annotations

from dataclasses import dataclass

from edgehaul_core import telemetry as t

PREFIX = "edgehaul_"
GAUGE, COUNTER, HISTOGRAM = "gauge", "counter", "histogram"


@dataclass(frozen=True)
class MetricSample:
    """`family` is a key of FAMILIES, and `suffix` what a counter or a histogram adds to it."""

    family: str
    labels: dict[str, str]
    value: float
    suffix: str = ""

    @property
    def name(self) -> str:
        return f"{PREFIX}{self.family}{self.suffix}"


SENSORS: dict[str, tuple[str, float]] = {
    t.TEMPERATURE_C: ("temperature_celsius", 1),
    t.TEMPERATURE_LIMIT_C: ("temperature_limit_celsius", 1),
    t.CLOCK_MHZ: ("clock_hertz", 1e6),
    t.CLOCK_LIMIT_MHZ: ("clock_limit_hertz", 1e6),
    t.POWER_W: ("power_watts", 1),
    t.POWER_LIMIT_W: ("power_limit_watts", 1),
    t.MEMORY_USED_BYTES: ("memory_used_bytes", 1),
    t.MEMORY_TOTAL_BYTES: ("memory_size_bytes", 1),
    t.DISK_USED_BYTES: ("disk_used_bytes", 1),
    t.DISK_TOTAL_BYTES: ("disk_size_bytes", 1),
    t.LOAD_PERCENT: ("load_ratio", 0.01),
    t.UPTIME_S: ("uptime_seconds", 1),
}
"""For each kind of reading, its family and the factor that gives the base unit."""

FAMILIES = {
    "up": (GAUGE, "Whether the agent answers"),
    "state": (GAUGE, "1 for the device's state"),
    "answer_age_seconds": (GAUGE, "Time since the agent last answered the host"),
    "group_info": (GAUGE, "The groups of a device"),
    "device_info": (GAUGE, "What the device is"),
    "runtime_info": (GAUGE, "Drivers and runtimes"),
    "degraded_reason": (GAUGE, "A reason for which the device is degraded now"),
    "condition": (GAUGE, "A condition that holds now"),
    "omitted": (GAUGE, "How many of a kind have no series, because the device has too many"),
    "clock_error_seconds": (GAUGE, "How far the device's clock is ahead of the remote-write receiver's"),
    "disk_free_bytes": (GAUGE, "Disk free for the agent's store"),
    "memory_available_bytes": (GAUGE, "Memory that a model could take"),
    **{family: (GAUGE, t.KINDS[kind]) for kind, (family, _) in SENSORS.items()},
    "model_info": (GAUGE, "The active release, and how its check ended"),
    "model_state": (GAUGE, "1 for the model's state"),
    "model_restarts": (COUNTER, "Workers that were replaced, since the release was loaded"),
    "model_requests": (COUNTER, "Requests, since the release was loaded"),
    "model_failures": (COUNTER, "Requests that failed, since the release was loaded"),
    "model_rejections": (COUNTER, "Requests that failed by their caller's fault, since the release was loaded"),
    "model_input_drift": (GAUGE, "How far live inputs are from the release's real samples; 1 or more is drift"),
    "model_latency_seconds": (HISTOGRAM, "Time of a good request, queueing included"),
    "following_info": (GAUGE, "A tag that the device follows, and its model"),
    "following_state": (GAUGE, "1 for the follower's state"),
    "following_last_contact_timestamp_seconds": (GAUGE, "When the registry last answered, by the device's clock"),
}
"""The type and help text of each family."""
