"""Starts and stops the metrics port and remote write to match the settings."""

from __future__ import annotations

import logging
import platform
from collections.abc import Callable
from dataclasses import replace
from typing import Optional, Protocol

from edgehaul_agent.metrics.log_once import LogOnce
from edgehaul_core import __version__
from edgehaul_core.errors import ConfigError, EdgehaulError
from edgehaul_core.messages import Health, Metrics
from edgehaul_core.metrics.device import DeviceLabels, samples_of
from edgehaul_core.metrics.families import MetricSample
from edgehaul_core.metrics.settings import require_sound

log = logging.getLogger(__name__)

_PORT, _WRITES = "port", "writes"


class _Export(Protocol):
    def close(self) -> None: ...


class Exports:
    """Not thread-safe. An export that fails is logged, and never makes the device degraded."""

    def __init__(self, device_id: str, health: Callable[[], Health]) -> None:
        self._device_id, self._health = device_id, health
        self._metrics = Metrics()
        self._open: dict[str, tuple[Metrics, _Export]] = {}
        self._complaints = {way: LogOnce() for way in (_PORT, _WRITES)}

    @property
    def failing(self) -> bool:
        """Whether an export has failed, so that `restore` should be called again."""
        return any(complaint.standing for complaint in self._complaints.values())

    def apply(self, metrics: Metrics) -> None:
        """Apply `metrics`, or raise. An export that was already failing and whose settings are unchanged is skipped."""
        require_sound(metrics)
        for way, complaint in self._complaints.items():
            if not (complaint.standing and _share(way, metrics) == _share(way, self._metrics)):
                self._apply(way, metrics)

    def restore(self, metrics: Metrics) -> None:
        """Apply as much of the stored `metrics` as possible, and log what fails."""
        self._metrics = metrics
        for way, complaint in self._complaints.items():
            try:
                require_sound(metrics)
                self._apply(way, metrics)
            except (EdgehaulError, ImportError) as error:  # A Python may have been built without ssl.
                complaint.make(f"metrics are not offered: {error}")
            else:
                complaint.withdraw("metrics are offered again")

    def _apply(self, way: str, metrics: Metrics) -> None:
        wanted = _share(way, metrics)
        if way in self._open:
            if self._open[way][0] == wanted:
                return
            self._open.pop(way)[1].close()
        if wanted.address:
            self._open[way] = (wanted, self._serve(wanted.address, wanted))
            log.info("the metrics port is open at %s", wanted.address)
        elif wanted.url:
            self._open[way] = (wanted, self._start_writer(wanted))

    def _start_writer(self, metrics: Metrics) -> _Export:
        try:
            from edgehaul_agent.metrics.remote_write import Writer
        except ImportError as error:
            raise ConfigError(
                "remote write needs the requests package on the device, in version 2.32.3 or later",
                hint="Run `deploy agent install`, or use `metrics_address`.",
            ) from error
        labels = {"job": "edgehaul", "instance": self._device_id[:12]}
        writer = Writer(metrics, labels, lambda clock_error_s: self._samples(metrics, clock_error_s))
        writer.start()
        return writer

    def _serve(self, address: str, metrics: Metrics) -> _Export:
        try:
            from edgehaul_agent.metrics.scrape_server import serve_metrics
        except ImportError as error:
            raise ConfigError(
                "serving /metrics needs the prometheus-client package on the device",
                hint="Run `deploy agent install`, or use `metrics_url`.",
            ) from error
        return serve_metrics(address, lambda: self._samples(metrics))

    def _samples(self, metrics: Metrics, clock_error_s: Optional[float] = None) -> list[MetricSample]:
        health = self._health()
        name = metrics.device or f"{platform.node()}-{self._device_id[:8]}"
        simulated = bool(health.models) and all(model.simulated for model in health.models)
        subject = DeviceLabels(
            name, metrics.groups, self._device_id, __version__, simulated, clock_error_s=clock_error_s
        )
        return samples_of(subject, health)


def _share(way: str, metrics: Metrics) -> Metrics:
    """Return only the settings that concern one export: the port or remote write."""
    if way == _WRITES:
        return replace(metrics, address=None)
    return Metrics(metrics.address, device=metrics.device, groups=metrics.groups)
