"""A device's status: what its agent reports, plus the faults that only the host can detect."""

from __future__ import annotations

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from edgehaul.client.connection import Connector
from edgehaul.state.home import Home
from edgehaul.state.inventory import LOCAL
from edgehaul_core.endpoint import running_pid
from edgehaul_core.errors import UnreachableError
from edgehaul_core.messages import DEGRADED, UNREACHABLE, AgentInfo, Following, ModelStatus
from edgehaul_core.metrics.reasons import CERTIFICATE_ENDING, CLOCK_WRONG
from edgehaul_core.telemetry import Hardware, Telemetry

MAX_CLOCK_ERROR_S = 3600.0
EXPIRY_WARNING_S = 30 * 86_400.0


@dataclass(frozen=True)
class AgentStatus:
    """`endpoint` is a gRPC target that works from this host, or None behind SSH.

    Prometheus does not hold `pid`, `hostname` and `python`.
    """

    pid: int | None
    version: str
    endpoint: str | None
    transport: str
    device_id: str
    hostname: str | None
    machine: str
    python: str | None


@dataclass(frozen=True)
class DeviceStatus:
    """`state` is healthy, degraded or unreachable. What could not be read is None."""

    state: str
    reasons: tuple[str, ...]
    agent: AgentStatus | None = None
    models: tuple[ModelStatus, ...] = ()
    disk_free_bytes: int | None = None
    memory_available_bytes: int | None = None
    hardware: Hardware | None = None
    telemetry: Telemetry | None = None
    following: tuple[Following, ...] = ()
    reason_codes: tuple[str, ...] = ()


def local_if_running(home: Home) -> list[str]:
    return [] if running_pid(home.store_of(LOCAL)) is None else [LOCAL]


def read_status(connector: Connector) -> DeviceStatus:
    try:
        link = connector.link()
        info, health = link.client.hello(), link.client.health()
    except UnreachableError as error:
        return DeviceStatus(UNREACHABLE, (str(error),))
    agent = AgentStatus(
        info.pid, info.version, link.endpoint, link.transport, info.device_id, info.hostname, info.machine, info.python
    )
    faults = time_faults(info)
    reasons, codes = (*health.reasons, *faults.values()), (*health.reason_codes, *faults)
    state = DEGRADED if reasons else health.state
    free = (health.disk_free_bytes, health.memory_available_bytes)
    return DeviceStatus(
        state, reasons, agent, health.models, *free, health.hardware, health.telemetry, health.following, codes
    )


def time_faults(info: AgentInfo) -> dict[str, str]:
    """Return the faults of the device's clock and of its certificate's expiry date, by reason code."""
    faults = {}
    if abs(info.clock_unix_s - time.time()) > MAX_CLOCK_ERROR_S:
        date = date_of(info.clock_unix_s)
        faults[CLOCK_WRONG] = f"the device's clock says {date}; set it, or certificates will fail there"
    expires = info.certificate_expires_unix_s
    if expires is not None and expires - time.time() < EXPIRY_WARNING_S:
        faults[CERTIFICATE_ENDING] = (
            f"the device's certificate expires on {date_of(expires)}; run `deploy access renew`"
        )
    return faults


def date_of(unix_s: float) -> str:
    return f"{datetime.fromtimestamp(unix_s, UTC):%Y-%m-%d %H:%M} UTC"
