"""Renders the host's latest polls of the fleet in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Iterable

from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul_core.messages import Health
from edgehaul_core.metrics.device import DeviceLabels, samples_of
from edgehaul_core.metrics.families import MetricSample
from edgehaul_core.metrics.text import as_text


def exposition(snapshots: Iterable[DeviceSnapshot]) -> bytes:
    return as_text(sample for snapshot in snapshots for sample in _samples(snapshot))


def _samples(snapshot: DeviceSnapshot) -> list[MetricSample]:
    status = snapshot.status
    if status is None:
        return samples_of(DeviceLabels(snapshot.name, snapshot.groups), None)
    agent = (status.agent.device_id, status.agent.version) if status.agent else ("", "")
    subject = DeviceLabels(snapshot.name, snapshot.groups, *agent, snapshot.simulated, snapshot.age_s)
    health = Health(
        status.state,
        status.reasons,
        status.models,
        status.disk_free_bytes,
        status.memory_available_bytes,
        status.hardware,
        status.telemetry,
        status.following,
        status.reason_codes,
    )
    return samples_of(subject, health)
