"""Samples in Prometheus's text format. Of this package, only this module needs prometheus-client."""

from __future__ import annotations

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from edgehaul_core.metrics.families import FAMILIES, PREFIX, MetricSample

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def as_text(samples: Iterable[MetricSample]) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Families(samples))
    return generate_latest(registry)


class _Families(Collector):
    def __init__(self, samples: Iterable[MetricSample]) -> None:
        self._families: dict[str, Metric] = {}
        for sample in samples:
            if sample.family not in self._families:
                kind, meaning = FAMILIES[sample.family]
                self._families[sample.family] = Metric(PREFIX + sample.family, f"{meaning}.", kind)
            self._families[sample.family].add_sample(sample.name, sample.labels, sample.value)

    def collect(self) -> Iterable[Metric]:
        return self._families.values()
