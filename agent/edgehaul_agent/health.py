"""Decides whether the device is healthy or degraded, and gives the reasons."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from edgehaul_agent.components import AgentComponents
from edgehaul_agent.sensors import memory
from edgehaul_agent.serving.supervisor import RECENT_S, Supervisor
from edgehaul_core.files import format_size
from edgehaul_core.messages import DEGRADED, FAILED, HEALTHY, SERVING, Health
from edgehaul_core.metrics import reasons as why

LOW_DISK_BYTES = 100 * 10**6


def assess(parts: AgentComponents, port_faults: Iterable[str]) -> Health:
    router = parts.router
    hardware, telemetry = parts.sensors.latest()
    reasons = [(why.PORT_CLOSED, fault) for fault in port_faults]
    reasons += [(why.STORE_DAMAGED, fault) for fault in router.damage()]
    of_models = [reason for supervisor in router.all() for reason in _reasons_of(supervisor)]
    reasons += [(code, text) for code, text, _ in of_models]
    following = parts.following.statuses()
    reasons += [(why.FOLLOWING, fault) for fault in parts.following.faults()]
    disk_free_bytes = parts.blobs.free_bytes()
    if disk_free_bytes < LOW_DISK_BYTES:
        reasons.append((why.DISK_LOW, f"only {format_size(disk_free_bytes)} of disk is free"))
    reasons += [(condition.kind, condition.text) for condition in telemetry.conditions if condition.degrading]
    state = DEGRADED if reasons else HEALTHY
    models, memory_bytes = tuple(router.statuses()), memory.available_bytes()
    texts, codes = tuple(text for _, text in reasons), tuple(sorted({code for code, _ in reasons}))
    excused = tuple(text for _, text, is_excused in of_models if is_excused)
    return Health(state, texts, models, disk_free_bytes, memory_bytes, hardware, telemetry, following, codes, excused)


def _reasons_of(supervisor: Supervisor) -> Iterator[tuple[str, str, bool]]:
    """Each reason's code and text, and whether it is excused: a caller or a camera may be its only cause."""
    name, failure, losses = supervisor.release.manifest.name, supervisor.last_failure, supervisor.recent_losses()
    traffic, evidence = supervisor.traffic, supervisor.traffic.evidence
    is_in_doubt = bool(evidence and evidence.has_missed_failures)
    is_judged = evidence is not None and not is_in_doubt
    if rollback := supervisor.release.automatic_rollback:
        yield why.ROLLED_BACK, f"{name}: {rollback}", False
    if supervisor.fell_to_the_cpu:
        text = f"{name} has lost its accelerator, and runs on {supervisor.description.provider}"
        yield why.ACCELERATOR_LOST, text, False
    if failure and supervisor.state == FAILED:
        yield why.MODEL_FAILED, f"{name} cannot load: {failure.message}", False
    elif failure and supervisor.state != SERVING:
        yield why.MODEL_RESTARTING, f"{name} is restarting: {failure.message}", is_judged
    elif failure and losses > 1:
        text = f"{name} lost {losses} workers within {RECENT_S / 60:g} minutes: {failure.message}"
        yield why.WORKERS_LOST, text, is_judged
    if traffic.failed_rollback:
        yield why.REQUESTS_FAILING, f"{name} {traffic.failed_rollback}", False
    elif supervisor.state != FAILED and (failing := traffic.failing()):
        yield why.REQUESTS_FAILING, f"{name} {failing}", not is_in_doubt
    if output := traffic.nan_output():
        counts_nan = is_judged and not (evidence and evidence.terms.allow_breaking)
        yield why.NAN_ANSWERS, f"{name} answers live requests with NaN, in its output {output!r}", counts_nan
    if (drift := traffic.drift()) and drift.text:
        yield why.INPUT_DRIFT, f"{name} has input drift: {drift.text}", drift.by_the_camera
