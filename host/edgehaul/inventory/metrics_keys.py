"""What a device's file tells its agent about metrics."""

from __future__ import annotations

from pathlib import Path

from edgehaul.addresses import Address
from edgehaul.inventory.device_file import DeviceConfig
from edgehaul_core.errors import ConfigError
from edgehaul_core.reports import Metrics
from edgehaul_core.series.settings import require_sound

_MAX_FILE_BYTES = 64 * 1024


def metrics_for(config: DeviceConfig, present: Metrics | None = None) -> Metrics | None:
    """What an agent that has `present` is to have. A file that says nothing of metrics leaves them as they are.

    Reads the files that the keys name, which a host that never sets the device's ports need not have.
    """
    if not config.metrics:
        return None
    if not config.speaks_of_metrics:
        return present
    metrics = Metrics(
        address=config.metrics_address and str(Address.parse(config.metrics_address)),
        url=config.metrics_url,
        # Blank drops the agent's present one, which an absent one would keep.
        authorization=_content(config.metrics_authorization_file) or "",
        authority=_content(config.metrics_authority_file),
        interval_s=None if config.metrics_interval_s is None else float(config.metrics_interval_s),
        device=config.name,
        groups=config.groups,
    )
    require_sound(metrics)
    return metrics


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
