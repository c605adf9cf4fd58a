"""Converts Prometheus series to statuses and charts. This is the inverse of `edgehaul_core.metrics.device`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, isfinite

from edgehaul.client.status import AgentStatus, DeviceStatus
from edgehaul.fleet.monitoring.history import FAILURES, MODEL, P50_MS, P99_MS, RATE_HZ, Series
from edgehaul.fleet.monitoring.prometheus.api import Labels, SeriesPoint
from edgehaul.fleet.monitoring.prometheus.queries import SERIES
from edgehaul_core.messages import DEGRADED, HEALTHY, UNREACHABLE, Following, ModelStatus, Traffic
from edgehaul_core.metrics.families import PREFIX, SENSORS
from edgehaul_core.metrics.reasons import REASONS
from edgehaul_core.telemetry import DEGRADING, Condition, Hardware, Reading, Telemetry

TRANSPORT = "prometheus"
UNKNOWN = "unknown"
_KINDS = {family: (kind, factor) for kind, (family, factor) in SENSORS.items()}


@dataclass(frozen=True)
class Report:
    """A device's last report, made at `unix_s` by Prometheus's clock, which was `age_s` before the query.

    `status`, `unix_s` and `age_s` are None for a device that is known only because a host reported it as unreachable.
    `ages_s` gives, for each device id that has used this name, the age of its last report.
    """

    groups: tuple[str, ...]
    status: DeviceStatus | None = None
    unix_s: float | None = None
    age_s: float | None = None
    simulated: bool = False
    ages_s: dict[str, float] = field(default_factory=dict)


def reports_of(facts: Iterable[SeriesPoint], figures: Iterable[SeriesPoint] = ()) -> dict[str, Report]:
    """Return the reports by device name. The value of each of the `facts` is the time of its sample."""
    figures_of = _by_device(figures)
    return {name: _report(own, figures_of.get(name, [])) for name, own in _by_device(facts).items()}


def series_of(found: Iterable[tuple[Labels, dict[int, float]]], times: Sequence[int]) -> list[Series]:
    """Return one device's chart series, starting at the first of `times` at which any has a value."""
    lines: dict[tuple[str, str], dict[int, float]] = {}
    for labels, values in found:
        name = _name_of(labels)
        kind, factor = _KINDS.get(name, (name, 1))
        source = labels.get("source", "") if name in _KINDS else f"{MODEL}/{labels.get('model', '')}"
        if known := {unix_s: value / factor for unix_s, value in values.items() if isfinite(value)}:
            lines.setdefault((kind, source), {}).update(known)
    first = min((min(line) for line in lines.values()), default=0)
    shown = tuple(unix_s for unix_s in times if unix_s >= first)
    return [Series(*key, shown, tuple(map(lines[key].get, shown))) for key in sorted(lines)]


class _Points:
    """One device's points, by name and labels."""

    def __init__(self, points: Iterable[SeriesPoint]) -> None:
        self.named: dict[str, list[SeriesPoint]] = defaultdict(list)
        for point in points:
            self.named[_name_of(point.labels)].append(point)

    def first(self, name: str, **labels: str) -> SeriesPoint | None:
        return next((point for point in self.named[name] if labels.items() <= point.labels.items()), None)

    def value(self, name: str, **labels: str) -> float | None:
        return point.value if (point := self.first(name, **labels)) else None

    def integer(self, name: str, **labels: str) -> int | None:
        return int(point.value) if (point := self.first(name, **labels)) else None

    def state(self, name: str, **labels: str) -> str:
        return point.labels.get("state", UNKNOWN) if (point := self.first(name, **labels)) else UNKNOWN

    def distinct(self, name: str, *labels: str) -> list[tuple[str, ...]]:
        return sorted({tuple(point.labels.get(label, "") for label in labels) for point in self.named[name]})


def _by_device(points: Iterable[SeriesPoint]) -> dict[str, list[SeriesPoint]]:
    found = defaultdict(list)
    for point in points:
        if isfinite(point.value):
            found[point.labels.get("device", "")].append(point)
    return found


def _name_of(labels: Labels) -> str:
    return labels.get(SERIES) or labels.get("__name__", "").removeprefix(PREFIX)


def _report(facts: Sequence[SeriesPoint], figures: Sequence[SeriesPoint]) -> Report:
    infos = [point for point in facts if _name_of(point.labels) == "device_info"]
    newest = max(infos or facts, key=lambda point: point.value)
    # All samples of one scrape or write have the same time stamp.
    points = _Points([*(point for point in facts if point.value == newest.value), *figures])
    groups = tuple(group for (group,) in points.distinct("group_info", "group"))
    if not infos:
        return Report(groups)
    age_s, simulated = max(newest.unix_s - newest.value, 0), newest.labels.get("simulated") == "true"
    oldest_first = sorted((info for info in infos if "device_id" in info.labels), key=lambda info: info.value)
    ages_s = {info.labels["device_id"]: info.unix_s - info.value for info in oldest_first}
    return Report(groups, _status(newest.labels, points), newest.value, age_s, simulated, ages_s)


def _status(info: Labels, points: _Points) -> DeviceStatus:
    state, machine = points.state("state"), info.get("machine", "")
    versions = {pair[0]: pair[1] for pair in points.distinct("runtime_info", "runtime", "version")}
    agent = AgentStatus(
        None, info.get("agent_version", ""), None, TRANSPORT, info.get("device_id", ""), None, machine, None
    )
    codes = tuple(code for (code,) in points.distinct("degraded_reason", "reason"))
    return DeviceStatus(
        state if state in (HEALTHY, UNREACHABLE) else DEGRADED,
        tuple(REASONS.get(code, code) for code in codes),
        agent,
        _models(points),
        points.integer("disk_free_bytes"),
        points.integer("memory_available_bytes"),
        Hardware(machine, info.get("board"), versions=versions),
        _telemetry(points),
        tuple(_followed(points)),
        codes,
    )


def _telemetry(points: _Points) -> Telemetry | None:
    values = {
        (kind, point.labels.get("source", "")): point.value / factor
        for family, (kind, factor) in _KINDS.items()
        for point in points.named[family]
    }
    conditions = tuple(
        Condition(kind, source, f"{source}: {REASONS[kind] if kind in DEGRADING else kind}")
        for kind, source in points.distinct("condition", "kind", "source")
    )
    readings = tuple(Reading(*key, value) for key, value in values.items())
    return Telemetry(readings, conditions) if readings or conditions else None


def _models(points: _Points) -> tuple[ModelStatus, ...]:
    """If one coarse time step contains two releases of a model, the later version is used."""
    releases = [point.labels for point in points.named["model_info"] if point.labels.get("version", "").isdecimal()]
    latest = {info.get("model", ""): info for info in sorted(releases, key=lambda info: int(info["version"][:18]))}
    return tuple(_model(name, latest[name], points) for name in sorted(latest))


def _model(name: str, info: Labels, points: _Points) -> ModelStatus:
    release = {"model": name, "version": info["version"]}
    return ModelStatus(
        name,
        int(info["version"][:18]),
        info.get("digest", ""),
        points.state("model_state", **release),
        info.get("backend", ""),
        info.get("provider", ""),
        info.get("simulated") == "true",
        info.get("check", UNKNOWN),
        restarts=points.integer("model_restarts_total", **release) or 0,
        traffic=_traffic(points, release),
        input_drift=points.value("model_input_drift", **release),
    )


def _traffic(points: _Points, release: dict[str, str]) -> Traffic | None:
    """Return None until Prometheus has the two samples that a rate needs."""
    totals = [points.integer(f"model_{kind}_total", **release) for kind in ("requests", "failures", "rejections")]
    requests, failures, rejections = totals
    rate_hz, failing, p50_ms, p99_ms = (points.value(name, **release) for name in (RATE_HZ, FAILURES, P50_MS, P99_MS))
    if requests is None or failures is None or rejections is None or rate_hz is None or failing is None:
        return None
    latency_sum_s = points.value("model_latency_seconds_sum", **release) or 0.0
    # Rounded up, so that one failure in the window does not read as none.
    return Traffic(requests, failures, rejections, latency_sum_s, (), rate_hz, ceil(failing), p50_ms, p99_ms)


def _followed(points: _Points) -> Iterator[Following]:
    for address, model in points.distinct("following_info", "address", "model"):
        yield Following(
            address=address,
            model=model or None,
            state=points.state("following_state", address=address),
            detail="",
            last_contact_unix_s=points.value("following_last_contact_timestamp_seconds", address=address),
        )
