"""The options that take the fleet from Prometheus, which `status` and `dashboard` share."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgehaul_core.errors import UsageError

if TYPE_CHECKING:
    from edgehaul.fleet.monitoring.monitor import HealthSource

INTERVAL_S = 15.0
_MAX_TOKEN_BYTES = 16_384

Url = Annotated[str | None, typer.Option("--prometheus", metavar="URL", help="Ask Prometheus instead of the devices.")]
TokenFile = Annotated[
    Path | None,
    typer.Option("--prometheus-token-file", metavar="FILE", help="A bearer token; or EDGEHAUL_PROMETHEUS_TOKEN."),
]
LostAfter = Annotated[
    float | None,
    typer.Option("--lost-after", metavar="SECONDS", help="With --prometheus: how long a device may be silent (180)."),
]


def source_of(
    url: str | None,
    token_file: Path | None,
    lost_after_s: float | None,
    devices: list[str] | None,
    groups: list[str] | None,
    everything: bool,
    excluded: list[str] | None,
) -> HealthSource | None:
    """None without --prometheus."""
    if url is None:
        if token_file is not None or lost_after_s is not None:
            raise UsageError("--prometheus-token-file and --lost-after need --prometheus URL")
        return None
    from edgehaul.fleet.monitoring.prometheus.api import Api
    from edgehaul.fleet.monitoring.prometheus.source import LOST_AFTER_S, PrometheusSource

    token = _token_in(token_file) if token_file else os.environ.get("EDGEHAUL_PROMETHEUS_TOKEN") or None
    chosen = ((), ()) if everything else (devices or (), groups or ())
    lost_after_s = LOST_AFTER_S if lost_after_s is None else lost_after_s
    return PrometheusSource(Api(url, token), *chosen, lost_after_s, excluded or ())


def _token_in(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_MAX_TOKEN_BYTES).decode("utf-8-sig", errors="replace").strip()
    except OSError as error:
        # The message omits the file's name, which may be the token itself, given by mistake.
        raise UsageError(f"the file of --prometheus-token-file cannot be read: {error.strerror}") from error
