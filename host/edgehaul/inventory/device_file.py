"""One device's file."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from edgehaul.addresses import DIRECT_PORT, Address
from edgehaul.names import backend_named, suggest
from edgehaul_core.errors import ConfigError, UsageError
from edgehaul_core.reports import DEFAULT_KEEP_RELEASES, DeviceSettings

MAX_FILE_BYTES = 64 * 1024
_TRANSPORTS = ("auto", "direct", "ssh")
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


@dataclass(frozen=True)
class DeviceConfig:
    """A device file's keys, and the device's name. With neither `ssh` nor `address` it is on this machine."""

    name: str
    backend: str = "cpu"
    device_index: int = 0
    soc: str | None = None
    keep_releases: int = DEFAULT_KEEP_RELEASES
    groups: tuple[str, ...] = ()
    ssh: str | None = None
    ssh_config: str | None = None
    address: str | None = None
    transport: str = "auto"
    python: str = "python3"
    inference_address: str | None = None

    @property
    def is_local(self) -> bool:
        return self.ssh is None and self.address is None

    @property
    def ssh_config_path(self) -> Path | None:
        return None if self.ssh_config is None else Path(self.ssh_config)

    @property
    def direct_address(self) -> Address:
        address = Address.parse(self.address or "")
        return Address(address.host, address.port or DIRECT_PORT)

    @property
    def settings(self) -> DeviceSettings:
        return DeviceSettings(self.device_index, self.soc, self.keep_releases)

    def keys(self) -> dict[str, Any]:
        """What its file must say: the values that are not defaults."""
        return {f.name: getattr(self, f.name) for f in fields(self)[1:] if getattr(self, f.name) != f.default}


def require_device_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a device",
            hint="Use up to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit.",
        )


def read_device_file(name: str, path: Path) -> DeviceConfig:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ConfigError(f"{path} is larger than the {MAX_FILE_BYTES} bytes that a device file may have")
        config = config_from(name, tomllib.loads(path.read_text(encoding="utf-8-sig")), path.parent)
        if config.transport == "direct" and config.address is None:
            raise UsageError('transport = "direct" needs an `address`')
        return config
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text", hint="Save it as UTF-8.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}", hint="Text values need quotes.") from error
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from error
    except UsageError as error:
        raise ConfigError(f"{path}: {error.message}", hint=error.hint) from error


def config_from(name: str, keys: Mapping[str, Any], folder: Path) -> DeviceConfig:
    """Validate a file's keys or a command's options, whose paths start from `folder`. Raises UsageError."""
    require_device_name(name)
    values: dict[str, Any] = {}
    for written, value in keys.items():
        key = written.strip().casefold()
        if key not in _READERS:
            raise UsageError(f"the key {written!r} is unknown", hint=suggest(key, _READERS))
        if key in values:
            raise UsageError(f"the key {key!r} is given twice, in different spellings")
        try:
            values[key] = _READERS[key](value)
        except UsageError as error:
            raise UsageError(f"key {key!r}: {error.message}", hint=error.hint) from error
    if "ssh_config" in values:
        values["ssh_config"] = str(folder / Path(values["ssh_config"]).expanduser())
    config = DeviceConfig(name, **values)
    if config.ssh is None and (config.transport == "ssh" or config.ssh_config or config.inference_address):
        raise UsageError("`ssh_config`, `inference_address` and the ssh transport need an SSH target")
    return config


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise UsageError(f"{value!r} is not a line of text in quotes")
    return value.strip()


def _integer(lowest: int, highest: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if type(value) is not int or not lowest <= value <= highest:
            raise UsageError(f"{value!r} is not a whole number from {lowest} to {highest}")
        return value

    return read


def _address(*, user: bool = False, port: bool = False) -> Callable[[Any], str]:
    """`user` allows a user's name, and `port` demands a port."""

    def read(value: Any) -> str:
        address = Address.parse(_text(value))
        if (address.user and not user) or (port and not address.port):
            raise UsageError(f"{value!r} is not host:port")
        return _text(value)

    return read


def _transport(value: Any) -> str:
    name = _text(value).casefold()
    if name not in _TRANSPORTS:
        raise UsageError(f"{value!r} is no transport", hint=suggest(name, _TRANSPORTS))
    return name


def _groups(value: Any) -> tuple[str, ...]:
    return tuple(_text(group) for group in (value if isinstance(value, list | tuple) else [value]))


_READERS: dict[str, Callable[[Any], Any]] = {
    "backend": lambda value: backend_named(_text(value)),
    "device_index": _integer(0, 1023),
    "soc": _text,
    "keep_releases": _integer(1, 1000),
    "groups": _groups,
    "ssh": _address(user=True),
    "ssh_config": _text,
    "address": _address(),
    "transport": _transport,
    "python": _text,
    "inference_address": _address(port=True),
}
