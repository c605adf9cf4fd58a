"""The settings on a host that has no `ssh` to read a configuration: OpenSSH's defaults, where those are safe."""

from __future__ import annotations

import getpass
import ipaddress
import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from edgehaul.client.ssh.openssh import Settings
from edgehaul.common.addresses import HostPort
from edgehaul_core.errors import ConfigError

log = logging.getLogger(__name__)

SYSTEM_FOLDER = Path("/etc/ssh")
# A line that can change which machine is reached or trusted. The files of the stock Include are searched themselves.
_DECISIVE = re.compile(
    rb"\W*(hostname|port|proxy|canonical|bind|addressfamily|hostkey|\w*knownhosts(file|command)|revoked|strict"
    rb"|include(?![ \t]+/etc/ssh/ssh_config\.d/\*\.conf\s*$))",
    re.IGNORECASE,
)
_HINT = "Install OpenSSH's client. To ignore the file, set the device's `ssh_config` to /dev/null."


def default_settings(address: HostPort, config_file: Path | None) -> Settings:
    """Raise ConfigError if a configuration could give the name another meaning."""
    folder = Path("~/.ssh").expanduser()
    usual = [folder / "config", SYSTEM_FOLDER / "ssh_config", *sorted(SYSTEM_FOLDER.glob("ssh_config.d/*.conf"))]
    if config_file and _lines(config_file) != []:
        raise ConfigError(f"there is no `ssh` on this host to read {config_file}", hint=_HINT)
    if not config_file and (unread := next(filter(_is_decisive, usual), None)):
        if not _is_ip_address(address.host):
            raise ConfigError(
                f"there is no `ssh` on this host to read {unread}, where {address.host} may name another machine",
                hint=_HINT,
            )
        log.warning("there is no `ssh` on this host to read %s, so %s is contacted directly", unread, address)
    return Settings(
        (
            ("hostname", address.host if ":" in address.host else address.host.lower()),
            ("port", str(address.port or 22)),
            ("user", address.user or _local_user()),
            ("userknownhostsfile", f"{folder}/known_hosts {folder}/known_hosts2"),
            ("globalknownhostsfile", f"{SYSTEM_FOLDER}/ssh_known_hosts {SYSTEM_FOLDER}/ssh_known_hosts2"),
            *(("identityfile", f"{folder}/id_{kind}".replace("%", "%%")) for kind in ("rsa", "ecdsa", "ed25519")),
        )
    )


def _lines(path: Path) -> list[bytes] | None:
    """Return the lines that are not comments, or None if the file cannot be read."""
    with suppress(OSError):
        return [line for line in map(bytes.strip, path.read_bytes().splitlines()) if line[:1] not in (b"", b"#")]
    return None


def _is_decisive(path: Path) -> bool:
    lines = _lines(path)
    return os.path.lexists(path) if lines is None else any(map(_DECISIVE.match, lines))


def _is_ip_address(host: str) -> bool:
    with suppress(ValueError):
        ipaddress.ip_address(host)
        return True
    return False


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError) as error:
        raise ConfigError("this host's user has no name to log in with", hint="Write user@host.") from error
