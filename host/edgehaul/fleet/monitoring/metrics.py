"""The fleet as Prometheus text, from the host's latest polls."""

from __future__ import annotations

from collections.abc import Iterable

from edgehaul.fleet.monitoring.snapshot import Sighting
from edgehaul_core.messages import Health
from edgehaul_core.metrics.device import Subject, samples_of
from edgehaul_core.metrics.families import Sample
from edgehaul_core.metrics.text import as_text


def exposition(sightings: Iterable[Sighting]) -> bytes:
    return as_text(sample for sighting in sightings for sample in _samples(sighting))


def _samples(sighting: Sighting) -> list[Sample]:
    status = sighting.status
    if status is None:
        return samples_of(Subject(sighting.name, sighting.groups), None)
    agent = (status.agent.device_id, status.agent.version) if status.agent else ("", "")
    subject = Subject(sighting.name, sighting.groups, *agent, sighting.simulated, sighting.age_s)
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
