"""One device's file."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from edgehaul.common.addresses import DIRECT_PORT, HostPort
from edgehaul.common.choices import backend_named
from edgehaul.state.inventory.toml_file import Reader, integer, path_from, read_keys, read_toml, several, text, within
from edgehaul_core.errors import ConfigError, UsageError
from edgehaul_core.live import DEFAULT_RECENT_REQUESTS, MAX_RECENT_REQUESTS
from edgehaul_core.messages import DEFAULT_KEEP_RELEASES, DeviceSettings, Network
from edgehaul_core.metrics.settings import MAX_INTERVAL_S, MIN_INTERVAL_S, receiver_of
from edgehaul_core.suggestions import chosen_from

MAX_FILE_BYTES = 64 * 1024
_MAX_SOCKET_PATH_BYTES = 107
_TRANSPORTS = ("auto", "direct", "ssh")
_PATHS = ("ssh_config", "metrics_authorization_file", "metrics_ca")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


@dataclass(frozen=True)
class DeviceConfig:
    """A device file's keys, and the device's name. With neither `ssh` nor `address` it is on this machine."""

    name: str
    backend: str = "cpu"
    device_index: int = 0
    soc: str | None = None
    keep_releases: int = DEFAULT_KEEP_RELEASES
    require_check: bool = False
    groups: tuple[str, ...] = ()
    ssh: str | None = None
    ssh_config: str | None = None
    address: str | None = None
    transport: str = "auto"
    python: str = "python3"
    inference_address: str | None = None
    metrics: bool = True
    metrics_address: str | None = None
    metrics_url: str | None = None
    metrics_interval_s: int | None = None
    metrics_authorization_file: str | None = None
    metrics_ca: str | None = None
    http_address: str | None = None
    client_socket: str | None = None
    recent_requests: int = DEFAULT_RECENT_REQUESTS

    @property
    def speaks_of_metrics(self) -> bool:
        return not self.metrics or bool(self.metrics_address or self.metrics_url)

    @property
    def is_local(self) -> bool:
        return self.ssh is None and self.address is None

    @property
    def ssh_config_path(self) -> Path | None:
        return None if self.ssh_config is None else Path(self.ssh_config)

    @property
    def direct_address(self) -> HostPort:
        address = HostPort.parse(self.address or "")
        return HostPort(address.host, address.port or DIRECT_PORT)

    @property
    def settings(self) -> DeviceSettings:
        recent = None if self.recent_requests == DEFAULT_RECENT_REQUESTS else self.recent_requests
        return DeviceSettings(self.device_index, self.soc, self.keep_releases, self.require_check or None, recent)

    def inference_listeners(self, network: Network) -> Network:
        """Return `network` with the listeners for inference that this file asks for, and no others."""
        grpc, http = (each and str(HostPort.parse(each)) for each in (self.inference_address, self.http_address))
        return replace(network, inference_address=grpc, http_address=http, client_socket=self.client_socket)

    def keys(self) -> dict[str, Any]:
        """Return the keys to write to the device's file: those whose values are not the defaults."""
        return {f.name: getattr(self, f.name) for f in fields(self)[1:] if getattr(self, f.name) != f.default}


def require_device_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a device",
            hint="Use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit.",
        )


def read_device_file(name: str, path: Path) -> DeviceConfig:
    keys = read_toml(path, "device file", MAX_FILE_BYTES)
    with within(path, ConfigError):
        config = config_from(name, keys, path.parent)
        if config.transport == "direct" and config.address is None:
            raise UsageError('transport = "direct" needs an `address`')
    return config


def config_from(name: str, keys: Mapping[str, Any], folder: Path) -> DeviceConfig:
    """Validate a file's keys or a command's options, whose paths start from `folder`. Raises UsageError."""
    require_device_name(name)
    values = read_keys(keys, _READERS | dict.fromkeys(_PATHS, lambda value: str(path_from(folder, value))))
    config = DeviceConfig(name, **values)
    if config.ssh is None and (config.transport == "ssh" or config.ssh_config):
        raise UsageError("`ssh_config` and the ssh transport need an SSH target")
    if config.ssh is None and not config.is_local and config.inference_listeners(Network()) != Network():
        raise UsageError(
            "`inference_address`, `http_address` and `client_socket` are set over SSH, so need an SSH target"
        )
    if config.speaks_of_metrics and config.ssh is None and not config.is_local:
        raise UsageError("metrics are set over SSH, so their keys need an SSH target")
    if config.metrics_url:
        receiver_of(config.metrics_url, authorized=bool(config.metrics_authorization_file))
    elif config.metrics_interval_s or config.metrics_authorization_file or config.metrics_ca:
        raise UsageError("`metrics_interval_s`, `metrics_authorization_file` and `metrics_ca` need a `metrics_url`")
    return config


def _address(*, user: bool = False, port: bool = False) -> Callable[[Any], str]:
    """`user` allows a user's name, and `port` demands a port."""

    def read(value: Any) -> str:
        address = HostPort.parse(text(value))
        if (address.user and not user) or (port and not address.port):
            raise UsageError(f"{value!r} is not host:port")
        return text(value)

    return read


def _socket_path(value: Any) -> str:
    if not (path := text(value)).startswith("/") or len(path.encode()) > _MAX_SOCKET_PATH_BYTES:
        raise UsageError(f"{path!r:.200} is not an absolute path of at most {_MAX_SOCKET_PATH_BYTES} bytes")
    return path


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{value!r:.200} is not true or false")
    return value


def _url(value: Any) -> str:
    url = value.strip() if isinstance(value, str) else ""
    receiver_of(url)
    return url


_READERS: dict[str, Reader] = {
    "backend": lambda value: backend_named(text(value)),
    "device_index": integer(0, 1023),
    "soc": text,
    "keep_releases": integer(1, 1000),
    "require_check": _switch,
    "recent_requests": integer(0, MAX_RECENT_REQUESTS),
    "groups": several(text),
    "ssh": _address(user=True),
    "address": _address(),
    "transport": lambda value: chosen_from(_TRANSPORTS, text(value), "transport"),
    "python": text,
    "inference_address": _address(port=True),
    "http_address": _address(port=True),
    "client_socket": _socket_path,
    "metrics": _switch,
    "metrics_address": _address(port=True),
    "metrics_url": _url,
    "metrics_interval_s": integer(MIN_INTERVAL_S, MAX_INTERVAL_S),
}
