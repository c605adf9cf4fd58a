"""Whether the device is well, and if not, why."""

from __future__ import annotations

from collections.abc import Iterable

from edgehaul_agent.parts import Parts
from edgehaul_agent.sensors import memory
from edgehaul_agent.serving.supervisor import RECENT_S
from edgehaul_core.files import format_size
from edgehaul_core.reports import DEGRADED, FAILED, HEALTHY, SERVING, Health

LOW_DISK_BYTES = 100 * 10**6


def assess(parts: Parts, port_faults: Iterable[str]) -> Health:
    roster = parts.roster
    hardware, telemetry = parts.sensors.latest()
    reasons = [*port_faults, *roster.damage()]
    for supervisor in roster.all():
        name, failure, losses = (
            supervisor.release.manifest.name,
            supervisor.last_failure,
            supervisor.recent_losses(),
        )
        if supervisor.fell_to_the_cpu:
            reasons.append(f"{name} has lost its accelerator, and runs on {supervisor.provider}")
        if failure and supervisor.state != SERVING:
            verb = "cannot load" if supervisor.state == FAILED else "is restarting"
            reasons.append(f"{name} {verb}: {failure.message}")
        elif failure and losses > 1:
            reasons.append(f"{name} lost {losses} workers within {RECENT_S / 60:g} minutes: {failure.message}")
    following = parts.following.statuses()
    reasons += parts.following.faults()
    disk_free_bytes = parts.blobs.free_bytes()
    if disk_free_bytes < LOW_DISK_BYTES:
        reasons.append(f"only {format_size(disk_free_bytes)} of disk is free")
    reasons += [condition.text for condition in telemetry.conditions if condition.degrading]
    state = DEGRADED if reasons else HEALTHY
    models, memory_bytes = tuple(roster.statuses()), memory.available_bytes()
    return Health(state, tuple(reasons), models, disk_free_bytes, memory_bytes, hardware, telemetry, following)
