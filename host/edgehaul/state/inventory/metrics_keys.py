"""Builds an agent's metrics settings from a device file or a bundle's options."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgehaul.common.addresses import HostPort
from edgehaul.state.inventory.device_file import DeviceConfig, config_from
from edgehaul_core.errors import ConfigError, UsageError
from edgehaul_core.messages import Metrics
from edgehaul_core.metrics.settings import require_sound

_MAX_FILE_BYTES = 64 * 1024


def metrics_for(config: DeviceConfig, present: Metrics | None = None) -> Metrics | None:
    """Return the agent's new metrics settings. If the file has no metrics keys, the `present` ones are kept.

    This reads the files that the keys name. A host that never configures the device's ports does not need them.
    """
    if not config.metrics:
        return None
    if not config.speaks_of_metrics:
        return present
    metrics = Metrics(
        address=config.metrics_address and str(HostPort.parse(config.metrics_address)),
        url=config.metrics_url,
        # An empty string clears the agent's stored authorization, whereas None would keep it.
        authorization=_content(config.metrics_authorization_file) or "",
        authority=_authority(config.metrics_ca),
        interval_s=None if config.metrics_interval_s is None else float(config.metrics_interval_s),
        device=config.name,
        groups=config.groups,
    )
    require_sound(metrics)
    return metrics


def metrics_for_bundle(keys: Mapping[str, Any]) -> Metrics | None:
    """Build a bundle's settings from device-file keys, ignoring None values. Each device supplies its own name."""
    config = config_from("bundle", {key: value for key, value in keys.items() if value is not None}, Path.cwd())
    if metrics := metrics_for(config):
        return replace(metrics, device=None, authorization=metrics.authorization or None)
    if config.groups:
        raise UsageError("a bundle's groups only label its metrics", hint="Pass --metrics-url or --metrics-address.")
    return None


def _authority(path: str | None) -> str | None:
    if (text := _content(path)) is None:
        return None
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise ConfigError(f"{path} is not a certificate in PEM") from error
    return text


def _content(path: str | None) -> str | None:
    if path is None:
        return None
    try:
        with Path(path).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from error
    text = content.decode("utf-8-sig", errors="replace").strip()
    if not text or len(content) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is empty, or larger than {_MAX_FILE_BYTES} bytes")
    return text
