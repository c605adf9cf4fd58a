"""What a device's hardware is and how it fares, in terms that are the same for every vendor.

A source is a part, then perhaps names: `cpu`, `cpu/bigcore0`, `gpu/nvidia0`, `gpu/nvidia0/memory`, `board/tj`.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Optional

CPU, GPU, NPU, MEMORY, DISK, BOARD = "cpu", "gpu", "npu", "memory", "disk", "board"

TEMPERATURE_C, TEMPERATURE_LIMIT_C = "temperature_c", "temperature_limit_c"
CLOCK_MHZ, CLOCK_LIMIT_MHZ = "clock_mhz", "clock_limit_mhz"
POWER_W, POWER_LIMIT_W = "power_w", "power_limit_w"
MEMORY_USED_BYTES, MEMORY_TOTAL_BYTES = "memory_used_bytes", "memory_total_bytes"
DISK_USED_BYTES, DISK_TOTAL_BYTES = "disk_used_bytes", "disk_total_bytes"
LOAD_PERCENT, UPTIME_S = "load_percent", "uptime_s"
KINDS = {
    TEMPERATURE_C: "Temperature",
    TEMPERATURE_LIMIT_C: "Temperature at which the part slows down",
    CLOCK_MHZ: "Clock",
    CLOCK_LIMIT_MHZ: "Highest clock",
    POWER_W: "Power drawn",
    POWER_LIMIT_W: "Power allowed",
    MEMORY_USED_BYTES: "Memory in use",
    MEMORY_TOTAL_BYTES: "Memory in all",
    DISK_USED_BYTES: "Disk in use",
    DISK_TOTAL_BYTES: "Disk in all",
    LOAD_PERCENT: "Share of time busy",
    UPTIME_S: "Time since boot",
}

THROTTLED, UNDER_VOLTAGE, HOT, FAULT = DEGRADING = ("throttled", "under_voltage", "hot", "fault")
CAPPED, ALARM = "capped", "alarm"
"""Worth knowing, but usual on sound devices: a power mode or limit holds the clock down; a driver warns."""

UNSUPPORTED, DENIED, FAILED, PENDING = "unsupported", "denied", "failed", "pending"


def part_of(source: str) -> str:
    return source.partition("/")[0]


@dataclass(frozen=True)
class Reading:
    kind: str
    source: str
    value: float


@dataclass(frozen=True)
class Condition:
    """`now` is False for what has happened since boot and is over."""

    kind: str
    source: str
    text: str
    now: bool = True

    @property
    def degrading(self) -> bool:
        return self.now and self.kind in DEGRADING


@dataclass(frozen=True)
class Unread:
    """`kind` is empty where more than one value is lost. `cause` is unsupported, denied, failed or pending."""

    kind: str
    source: str
    cause: str
    text: str


@dataclass(frozen=True)
class Telemetry:
    """No two readings share kind and source. `age_s` is that of the oldest, by the device's monotonic clock."""

    readings: tuple[Reading, ...] = ()
    conditions: tuple[Condition, ...] = ()
    unread: tuple[Unread, ...] = ()
    age_s: Optional[float] = None

    def value(self, kind: str, source: str) -> Optional[float]:
        return next((r.value for r in self.readings if (r.kind, r.source) == (kind, source)), None)

    def highest(self, kind: str, *parts: str) -> Optional[Reading]:
        """Among these parts, or all."""
        found = (r for r in self.readings if r.kind == kind and (not parts or part_of(r.source) in parts))
        return max(found, key=lambda reading: reading.value, default=None)


@dataclass(frozen=True)
class CoreGroup:
    """Online cores of one design and one ceiling."""

    name: str
    cores: tuple[int, ...]
    max_mhz: Optional[float] = None


@dataclass(frozen=True)
class Accelerator:
    """`source` is that of its readings."""

    source: str
    name: str
    memory_bytes: Optional[int] = None
    architecture: Optional[str] = None


@dataclass(frozen=True)
class Hardware:
    """Says what kind of device this is, never which one. `versions` has drivers and runtimes, by name."""

    machine: str = ""
    board: Optional[str] = None
    soc: Optional[str] = None
    os: Optional[str] = None
    kernel: Optional[str] = None
    cores: tuple[CoreGroup, ...] = ()
    cpu_features: tuple[str, ...] = ()
    accelerators: tuple[Accelerator, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    power_mode: Optional[str] = None
