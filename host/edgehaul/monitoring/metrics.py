"""The fleet as Prometheus text. What was not read is absent, and a device that does not answer has no figures."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from edgehaul.fleet.status import DeviceStatus
from edgehaul.monitoring.sighting import Sighting
from edgehaul_core import readings as r
from edgehaul_core.reports import DEGRADED, HEALTHY, LATENCY_BOUNDS_S, SERVING, UNREACHABLE, ModelStatus

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SENSORS = {
    r.TEMPERATURE_C: ("temperature_celsius", 1),
    r.TEMPERATURE_LIMIT_C: ("temperature_limit_celsius", 1),
    r.CLOCK_MHZ: ("clock_hertz", 1e6),
    r.CLOCK_LIMIT_MHZ: ("clock_limit_hertz", 1e6),
    r.POWER_W: ("power_watts", 1),
    r.POWER_LIMIT_W: ("power_limit_watts", 1),
    r.MEMORY_USED_BYTES: ("memory_used_bytes", 1),
    r.MEMORY_TOTAL_BYTES: ("memory_size_bytes", 1),
    r.DISK_USED_BYTES: ("disk_used_bytes", 1),
    r.DISK_TOTAL_BYTES: ("disk_size_bytes", 1),
    r.LOAD_PERCENT: ("load_ratio", 0.01),
    r.UPTIME_S: ("uptime_seconds", 1),
}
_Labels = dict[str, str]


def exposition(sightings: Iterable[Sighting]) -> bytes:
    fleet = _Fleet()
    for sighting in sightings:
        fleet.add(sighting)
    registry = CollectorRegistry()
    registry.register(fleet)
    return generate_latest(registry)


class _Fleet(Collector):
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def add(self, sighting: Sighting) -> None:
        device = {"device": sighting.name}
        for group in dict.fromkeys(sighting.groups):
            self._gauge("group_info", "The groups of a device", device | {"group": group}, 1)
        if sighting.status is None:
            return
        self._gauge("up", "Whether the agent answered the latest poll", device, sighting.answer is not None)
        for state in (HEALTHY, DEGRADED, UNREACHABLE):
            self._gauge("state", "1 for the device's state", device | {"state": state}, state == sighting.state)
        self._gauge("answer_age_seconds", "Time since the agent last answered", device, sighting.age_s)
        if status := sighting.answer:
            facts = {
                "agent_version": status.agent.version if status.agent else "",
                "board": (status.hardware.board if status.hardware else None) or "",
                "simulated": str(sighting.simulated).lower(),
            }
            self._gauge("device_info", "What the device is", device | facts, 1)
            self._add_hardware(device, status)
            for model in status.models:
                self._add_model(device | {"model": model.name, "version": str(model.version)}, model)

    def _add_hardware(self, device: _Labels, status: DeviceStatus) -> None:
        self._gauge("disk_free_bytes", "Disk free for the agent's store", device, status.disk_free_bytes)
        self._gauge("memory_available_bytes", "Memory that a model could take", device, status.memory_available_bytes)
        for name, version in status.hardware.versions.items() if status.hardware else ():
            self._gauge("runtime_info", "Drivers and runtimes", device | {"runtime": name, "version": version}, 1)
        telemetry = status.telemetry or r.Telemetry()
        for reading in telemetry.readings:
            if reading.kind in _SENSORS:
                name, factor = _SENSORS[reading.kind]
                self._gauge(name, r.KINDS[reading.kind], device | {"source": reading.source}, reading.value * factor)
        for kind, source in sorted({(found.kind, found.source) for found in telemetry.conditions if found.now}):
            self._gauge("condition", "A condition that holds now", device | {"kind": kind, "source": source}, 1)

    def _add_model(self, labels: _Labels, model: ModelStatus) -> None:
        facts = {"digest": model.digest, "backend": model.backend, "provider": model.provider}
        self._gauge("model_info", "The active release", labels | facts | {"simulated": str(model.simulated).lower()}, 1)
        self._gauge("model_serving", "Whether the model answers requests", labels, model.state == SERVING)
        if (traffic := model.traffic) is None:
            return
        self._counter("model_restarts", "Workers that were replaced", labels, model.restarts)
        self._counter("model_requests", "Requests", labels, traffic.requests)
        self._counter("model_failures", "Requests that failed", labels, traffic.failures)
        self._counter("model_rejections", "Requests that failed by their caller's fault", labels, traffic.rejections)
        if len(traffic.latency_counts) == len(LATENCY_BOUNDS_S) + 1:
            family = self._family("model_latency_seconds", "Time of a good request, queueing included", "histogram")
            for bound, count in zip((*LATENCY_BOUNDS_S, "inf"), accumulate(traffic.latency_counts), strict=True):
                family.add_sample(f"{family.name}_bucket", labels | {"le": floatToGoString(bound)}, count)  # type: ignore[no-untyped-call]
            family.add_sample(f"{family.name}_count", labels, sum(traffic.latency_counts))
            family.add_sample(f"{family.name}_sum", labels, traffic.latency_sum_s)

    def _gauge(self, name: str, meaning: str, labels: _Labels, value: float | None) -> None:
        if value is not None:
            family = self._family(name, meaning, "gauge")
            family.add_sample(family.name, labels, value)

    def _counter(self, name: str, meaning: str, labels: _Labels, value: int) -> None:
        family = self._family(name, f"{meaning}, since the release was loaded", "counter")
        family.add_sample(f"{family.name}_total", labels, value)

    def _family(self, name: str, meaning: str, kind: str) -> Metric:
        if name not in self._families:
            self._families[name] = Metric(f"edgehaul_{name}", f"{meaning}.", kind)
        return self._families[name]
