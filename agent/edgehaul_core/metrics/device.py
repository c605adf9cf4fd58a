"""The metric samples of one device. A value that was not read has no sample, and the number of series is bounded."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Optional, TypeVar

from edgehaul_core.messages import (
    DEGRADED,
    FAILED,
    FOLLOWING_STATES,
    HEALTHY,
    LATENCY_BOUNDS_S,
    LOADING,
    SERVING,
    UNLOADED,
    UNREACHABLE,
    Following,
    Health,
    ModelStatus,
)
from edgehaul_core.metrics.families import SENSORS, MetricSample
from edgehaul_core.telemetry import Hardware, Telemetry

T = TypeVar("T")

MAX_LABEL_CHARACTERS = 128
LIMITS = {"groups": 16, "models": 32, "followed": 32, "runtimes": 16, "readings": 128, "conditions": 32}
DEVICE_STATES = (HEALTHY, DEGRADED, UNREACHABLE)
MODEL_STATES = (LOADING, SERVING, UNLOADED, FAILED)


@dataclass(frozen=True)
class DeviceLabels:
    """What the series report besides health. The host supplies `age_s`, and the agent supplies `clock_error_s`."""

    name: str
    groups: tuple[str, ...] = ()
    device_id: str = ""
    agent_version: str = ""
    simulated: bool = False
    age_s: Optional[float] = None
    clock_error_s: Optional[float] = None


def samples_of(subject: DeviceLabels, health: Optional[Health]) -> list[MetricSample]:
    """Return the samples. Without `health` they give only the groups; an unreachable device has no measurements."""
    return [
        MetricSample(
            s.family, {k: _bounded(v) for k, v in {"device": subject.name, **s.labels}.items()}, s.value, s.suffix
        )
        for s in _device(subject, health)
    ]


def _device(subject: DeviceLabels, health: Optional[Health]) -> Iterator[MetricSample]:
    groups, omitted = _first("groups", sorted(set(subject.groups)))
    yield from (MetricSample("group_info", {"group": group}, 1) for group in groups)
    yield from omitted
    if health is None:
        return
    yield MetricSample("up", {}, health.state != UNREACHABLE)
    yield from _states("state", {}, DEVICE_STATES, health.state)
    yield from _known("answer_age_seconds", {}, subject.age_s)
    if health.state == UNREACHABLE:
        return
    hardware = health.hardware or Hardware()
    facts = {
        "device_id": subject.device_id,
        "agent_version": subject.agent_version,
        "board": hardware.board or "",
        "machine": hardware.machine,
        "simulated": str(subject.simulated).lower(),
    }
    yield MetricSample("device_info", facts, 1)
    yield from (MetricSample("degraded_reason", {"reason": code}, 1) for code in sorted(set(health.reason_codes)))
    yield from _known("clock_error_seconds", {}, subject.clock_error_s)
    yield from _known("disk_free_bytes", {}, health.disk_free_bytes)
    yield from _known("memory_available_bytes", {}, health.memory_available_bytes)
    yield from _hardware(hardware, health.telemetry or Telemetry())
    yield from _models(health.models)
    yield from _followed(health.following)


def _hardware(hardware: Hardware, telemetry: Telemetry) -> Iterator[MetricSample]:
    runtimes, omitted = _first("runtimes", sorted(hardware.versions.items()))
    yield from (MetricSample("runtime_info", {"runtime": name, "version": version}, 1) for name, version in runtimes)
    yield from omitted
    known = [reading for reading in telemetry.readings if reading.kind in SENSORS]
    # Whole components sort before their parts, so that 200 cores do not crowd out the GPU.
    readings, omitted = _first("readings", sorted(known, key=lambda r: (r.source.count("/"), r.source, r.kind)))
    for reading in readings:
        family, factor = SENSORS[reading.kind]
        yield MetricSample(family, {"source": reading.source}, reading.value * factor)
    yield from omitted
    conditions, omitted = _first("conditions", sorted({(c.kind, c.source) for c in telemetry.conditions if c.now}))
    yield from (MetricSample("condition", {"kind": kind, "source": source}, 1) for kind, source in conditions)
    yield from omitted


def _models(every: Iterable[ModelStatus]) -> Iterator[MetricSample]:
    models, omitted = _first("models", sorted(every, key=lambda model: (model.state == UNLOADED, model.name)))
    yield from omitted
    for model in models:
        labels = {"model": model.name, "version": str(model.version)}
        facts = {"digest": model.digest, "backend": model.backend, "provider": model.provider, "check": model.check}
        yield MetricSample("model_info", {**labels, **facts, "simulated": str(model.simulated).lower()}, 1)
        yield from _states("model_state", labels, MODEL_STATES, model.state)
        if (traffic := model.traffic) is None:
            continue
        yield from _known("model_input_drift", labels, model.input_drift)
        yield MetricSample("model_restarts", labels, model.restarts, "_total")
        yield MetricSample("model_requests", labels, traffic.requests, "_total")
        yield MetricSample("model_failures", labels, traffic.failures, "_total")
        yield MetricSample("model_rejections", labels, traffic.rejections, "_total")
        if len(traffic.latency_counts) == len(LATENCY_BOUNDS_S) + 1:
            for bound, count in zip((*map(str, LATENCY_BOUNDS_S), "+Inf"), accumulate(traffic.latency_counts)):
                yield MetricSample("model_latency_seconds", {**labels, "le": bound}, count, "_bucket")
            yield MetricSample("model_latency_seconds", labels, sum(traffic.latency_counts), "_count")
            yield MetricSample("model_latency_seconds", labels, traffic.latency_sum_s, "_sum")


def _followed(every: Iterable[Following]) -> Iterator[MetricSample]:
    followed, omitted = _first("followed", sorted(every, key=lambda following: following.address))
    yield from omitted
    for following in followed:
        labels = {"address": following.address}
        yield MetricSample("following_info", {**labels, "model": following.model or ""}, 1)
        yield from _states("following_state", labels, FOLLOWING_STATES, following.state)
        yield from _known("following_last_contact_timestamp_seconds", labels, following.last_contact_unix_s)


def _first(kind: str, items: Sequence[T]) -> tuple[Sequence[T], list[MetricSample]]:
    """Return the items up to the limit for their kind, and a sample that counts the omitted ones, if any."""
    others = len(items) - LIMITS[kind]
    return items[: LIMITS[kind]], [MetricSample("omitted", {"kind": kind}, others)] if others > 0 else []


def _states(family: str, labels: dict[str, str], states: Iterable[str], present: str) -> list[MetricSample]:
    return [MetricSample(family, {**labels, "state": state}, state == present) for state in states]


def _known(family: str, labels: dict[str, str], value: Optional[float]) -> list[MetricSample]:
    return [] if value is None else [MetricSample(family, labels, value)]


def _bounded(value: str) -> str:
    """Truncate a long value and append its hash, so that two values with the same prefix stay separate series."""
    encoded = value.encode(errors="replace")
    if len(value) <= MAX_LABEL_CHARACTERS:
        return encoded.decode()
    return f"{encoded.decode()[: MAX_LABEL_CHARACTERS - 9]}~{hashlib.sha256(encoded).hexdigest()[:8]}"
