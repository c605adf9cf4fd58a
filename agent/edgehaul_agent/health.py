"""Decides whether the device is healthy or degraded, and gives the reasons."""

from __future__ import annotations

from collections.abc import Iterable

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.sensors import memory
from edgehaul_agent.serving.supervisor import RECENT_S
from edgehaul_core.files import format_size
from edgehaul_core.messages import DEGRADED, FAILED, HEALTHY, SERVING, Health
from edgehaul_core.metrics import reasons as why

LOW_DISK_BYTES = 100 * 10**6


def assess(parts: AgentComponents, port_faults: Iterable[str]) -> Health:
    router = parts.router
    hardware, telemetry = parts.sensors.latest()
    reasons = [(why.PORT_CLOSED, fault) for fault in port_faults]
    reasons += [(why.STORE_DAMAGED, fault) for fault in router.damage()]
    for supervisor in router.all():
        name, failure, losses = supervisor.release.manifest.name, supervisor.last_failure, supervisor.recent_losses()
        if supervisor.fell_to_the_cpu:
            reasons.append(
                (
                    why.ACCELERATOR_LOST,
                    f"{name} has lost its accelerator, and runs on {supervisor.description.provider}",
                )
            )
        if failure and supervisor.state == FAILED:
            reasons.append((why.MODEL_FAILED, f"{name} cannot load: {failure.message}"))
        elif failure and supervisor.state != SERVING:
            reasons.append((why.MODEL_RESTARTING, f"{name} is restarting: {failure.message}"))
        elif failure and losses > 1:
            text = f"{name} lost {losses} workers within {RECENT_S / 60:g} minutes: {failure.message}"
            reasons.append((why.WORKERS_LOST, text))
    following = parts.following.statuses()
    reasons += [(why.FOLLOWING, fault) for fault in parts.following.faults()]
    disk_free_bytes = parts.blobs.free_bytes()
    if disk_free_bytes < LOW_DISK_BYTES:
        reasons.append((why.DISK_LOW, f"only {format_size(disk_free_bytes)} of disk is free"))
    reasons += [(condition.kind, condition.text) for condition in telemetry.conditions if condition.degrading]
    state = DEGRADED if reasons else HEALTHY
    models, memory_bytes = tuple(router.statuses()), memory.available_bytes()
    texts, codes = tuple(text for _, text in reasons), tuple(sorted({code for code, _ in reasons}))
    return Health(state, texts, models, disk_free_bytes, memory_bytes, hardware, telemetry, following, codes)
