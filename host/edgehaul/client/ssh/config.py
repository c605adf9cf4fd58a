"""What the SSH configuration says about one destination."""

from __future__ import annotations

import os
import pwd
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edgehaul.client.ssh.expansion import expand, expand_home, split_paths
from edgehaul.client.ssh.openssh import Settings, Target, ask_ssh, find_ssh
from edgehaul.client.ssh.without_openssh import default_settings
from edgehaul.common.addresses import HostPort
from edgehaul_core.errors import ConfigError

# ssh prints the last hop in this form, however the configuration spells it.
_HOP = re.compile(r"(?:(?P<user>.+)@)?(?:\[(?P<bracketed>[^\]]+)\]|(?P<host>[^:@]+))(?::(?P<port>[0-9]{1,5}))?")
_FAMILIES = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}
_AUTHORITY_ALGORITHMS = (
    "ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,ecdsa-sha2-nistp521,rsa-sha2-512,rsa-sha2-256"
)
_METHODS = {
    "publickey": "pubkeyauthentication",
    "password": "passwordauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
}


@dataclass(frozen=True)
class Route:
    """At most one of `jump` and `proxy_command` is set. `timeout_s` is ConnectTimeout."""

    jump: Target | None
    proxy_command: str | None
    proxy_passes_socket: bool
    family: socket.AddressFamily
    bind_address: str | None
    bind_interface: str | None
    timeout_s: int | None

    @property
    def is_direct(self) -> bool:
        return self.jump is None and self.proxy_command is None


@dataclass(frozen=True)
class Trust:
    """`known_as` is the host's name in known_hosts, and `portless_name` a second name under which its key counts.

    Its certificate must name `principal`. New host keys are written to `new_keys`, if it is set. With no `algorithms`,
    any is allowed.
    """

    known_as: str
    portless_name: str | None
    principal: str
    known_hosts: tuple[Path, ...]
    known_hosts_command: str | None
    revocation_files: tuple[Path, ...]
    new_keys: Path | None
    hashes_names: bool
    strictness: str
    trusts_loopback: bool
    algorithms: tuple[str, ...]
    authority_algorithms: tuple[str, ...]
    min_rsa_bits: int


@dataclass(frozen=True)
class Credentials:
    """`methods` are the ways of logging in that may be used, the preferred one first."""

    methods: tuple[str, ...]
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent_socket: str | None
    batch_mode: bool


@dataclass(frozen=True)
class Destination:
    """`tokens` holds the values of ssh's `%` tokens."""

    host: str
    port: int
    user: str
    route: Route
    trust: Trust
    credentials: Credentials
    tokens: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.user}@{HostPort(self.host, None if self.port == 22 else self.port)}"


def resolve(target: str | Target, config_file: Path | None) -> Destination:
    """Text is [user@]host[:port]. Like `ssh -F`, a `config_file` replaces both the user's and the system's."""
    target = Target(HostPort.parse(target)) if isinstance(target, str) else target
    ssh = find_ssh()
    settings = ask_ssh(ssh, target, config_file) if ssh else default_settings(target.address, config_file)
    return destination_from(settings, target.address.host)


def destination_from(settings: Settings, alias: str) -> Destination:
    host, port, user = settings.text("hostname"), settings.number("port"), settings.text("user")
    if not (host and port and user):
        raise ConfigError(f"`ssh -G` gave no host, port and user for {alias}", hint="Check that `ssh` is OpenSSH's.")
    tokens = {"h": host, "p": str(port), "r": user, "n": alias, "k": settings.text("hostkeyalias", alias)}
    route = _route(settings, tokens)
    local_host = socket.gethostname()
    tokens |= {"l": local_host, "L": local_host.partition(".")[0], "i": str(os.getuid())}
    tokens |= {"C": settings.text("controlpath"), "j": route.jump.address.host if route.jump else ""}
    with suppress(KeyError):
        account = pwd.getpwuid(os.getuid())
        tokens |= {"d": account.pw_dir, "u": account.pw_name}
    return Destination(host, port, user, route, _trust(settings, host, port), _credentials(settings, tokens), tokens)


def _route(settings: Settings, tokens: Mapping[str, str]) -> Route:
    jumps, command = settings.optional("proxyjump"), settings.optional("proxycommand")
    if command == "-":
        raise ConfigError("`ProxyCommand -` is not supported", hint="Name a command, or use ProxyJump.")
    return Route(
        jump=_last_hop(expand(jumps, tokens, variables=False)) if jumps else None,
        proxy_command=expand(command, tokens, variables=False) if command and not jumps else None,
        proxy_passes_socket=settings.flag("proxyusefdpass"),
        family=_FAMILIES.get(settings.text("addressfamily"), socket.AF_UNSPEC),
        bind_address=settings.text("bindaddress") or None,
        bind_interface=settings.text("bindinterface") or None,
        timeout_s=settings.number("connecttimeout"),
    )


def _last_hop(jumps: str) -> Target:
    """As in ssh, the earlier hops become the last one's `-J`."""
    earlier, _, last = jumps.rpartition(",")
    if not (hop := _HOP.fullmatch(last)):
        raise ConfigError(f"the jump host {last!r:.200} is not understood", hint="Write [user@]host[:port].")
    port = int(hop["port"]) if hop["port"] else None
    return Target(HostPort(hop["bracketed"] or hop["host"], port, hop["user"]), earlier or None)


def _trust(settings: Settings, host: str, port: int) -> Trust:
    alias = settings.text("hostkeyalias")
    own_files = split_paths(settings.optional("userknownhostsfile"))
    return Trust(
        known_as=alias or (host if port == 22 else f"[{host}]:{port}"),
        portless_name=None if alias or port == 22 else host,
        principal=alias or host,
        known_hosts=(*own_files, *split_paths(settings.optional("globalknownhostsfile"))),
        known_hosts_command=settings.optional("knownhostscommand"),
        revocation_files=split_paths(settings.optional("revokedhostkeys")),
        new_keys=own_files[0] if own_files else None,
        hashes_names=settings.flag("hashknownhosts"),
        strictness=settings.text("stricthostkeychecking", "ask"),
        trusts_loopback=settings.flag("nohostauthenticationforlocalhost") and not alias,
        algorithms=tuple(filter(None, settings.text("hostkeyalgorithms").split(","))),
        authority_algorithms=tuple(settings.text("casignaturealgorithms", _AUTHORITY_ALGORITHMS).split(",")),
        min_rsa_bits=settings.number("requiredrsasize") or 1024,
    )


def _credentials(settings: Settings, tokens: Mapping[str, str]) -> Credentials:
    def files(keyword: str) -> tuple[Path, ...]:
        return tuple(Path(expand(expand_home(name), tokens)) for name in settings.all(keyword) if name != "none")

    preferred = settings.text("preferredauthentications", ",".join(_METHODS)).split(",")
    return Credentials(
        methods=tuple(name for name in preferred if name in _METHODS and settings.flag(_METHODS[name], default=True)),
        identity_files=files("identityfile"),
        certificate_files=files("certificatefile"),
        identities_only=settings.flag("identitiesonly"),
        agent_socket=_agent_socket(settings.text("identityagent", "SSH_AUTH_SOCK")),
        batch_mode=settings.flag("batchmode"),
    )


def _agent_socket(setting: str) -> str | None:
    if setting == "SSH_AUTH_SOCK" or setting.startswith("$"):
        return os.environ.get(setting.removeprefix("$"))
    return None if setting == "none" else expand_home(setting)
