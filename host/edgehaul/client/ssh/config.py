"""What the SSH configuration says about one destination."""

from __future__ import annotations

import getpass
import glob
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import paramiko

from edgehaul.common.addresses import HostPort
from edgehaul_core.errors import ConfigError

MAX_INCLUDE_DEPTH = 16
_SYSTEM_FILE = Path("/etc/ssh/ssh_config")
_DEFAULT_KEYS = ("~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519")
_SETTING = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*)")


@dataclass(frozen=True)
class Destination:
    """`known_as` is the host's name in known_hosts. New host keys are written to `new_keys`, if it is set."""

    host: str
    port: int
    user: str
    known_as: str
    known_hosts: tuple[Path, ...]
    new_keys: Path | None
    strictness: str
    identity_files: tuple[Path, ...]
    identities_only: bool
    identity_agent: str | None
    batch_mode: bool
    jumps: tuple[str, ...]
    proxy_command: str | None

    def __str__(self) -> str:
        return f"{self.user}@{HostPort(self.host, None if self.port == 22 else self.port)}"


def resolve(target: str, config_file: Path | None) -> Destination:
    """`target` is [user@]host[:port]. Like `ssh -F`, a `config_file` replaces both the user's and the system's."""
    address = HostPort.parse(target)
    lines = [f"{key} {value}" for key, value in (("User", address.user), ("Port", address.port)) if value]
    user_folder = Path("~/.ssh").expanduser()
    defaults = [(path, path.parent) for path in (user_folder / "config", _SYSTEM_FILE) if path.is_file()]
    try:
        for path, folder in [(config_file, user_folder)] if config_file else defaults:
            lines += _flatten(path, folder, address.host, lines, depth=0)
        return _destination(_lookup(lines, address.host), address.host)
    except OSError as error:
        raise ConfigError(f"the SSH configuration {error.filename} cannot be read: {error.strerror}") from error
    except (paramiko.SSHException, ValueError, KeyError) as error:
        raise ConfigError(f"the SSH configuration is not understood: {error}") from error


def _lookup(lines: list[str], host: str) -> paramiko.SSHConfigDict:
    return paramiko.SSHConfig.from_text("\n".join(lines)).lookup(host)


def _flatten(path: Path, folder: Path, host: str, before: list[str], depth: int) -> list[str]:
    """Return the file's lines with the Includes for `host` expanded, because paramiko does not support Include."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"{path} is included more than {MAX_INCLUDE_DEPTH} levels deep")
    lines, block = ["Host *"], "Host *"
    for line in path.read_text(encoding="utf-8-sig").splitlines():
        setting = _SETTING.match(line)
        keyword = setting[1].casefold() if setting else ""
        if setting and keyword != "proxycommand":
            line = re.sub(r"\s+#[^\"]*$", "", line)
        if keyword in ("host", "match"):
            block = line
        if setting is None or keyword != "include":
            lines.append(line)
        elif "included" in _lookup([*before, *lines, block, "Included yes"], host):
            for pattern in shlex.split(setting[2], comments=True):
                for name in sorted(glob.glob(str(folder / Path(pattern).expanduser()))):  # noqa: PTH207
                    lines += [*_flatten(Path(name), folder, host, [*before, *lines], depth + 1), block]
    return lines


def _destination(options: paramiko.SSHConfigDict, alias: str) -> Destination:
    def setting(key: str, default: str = "") -> str:
        return (options.get(key) or default).strip()

    def paths(key: str, default: str) -> list[Path]:
        names = shlex.split(setting(key, default)) if '"' in setting(key) else setting(key, default).split()
        return [Path(expanded(name)).expanduser() for name in names if name != "none"]

    def expanded(text: str) -> str:
        tokens = {"%d": str(Path.home()), "%h": host, "%n": alias, "%p": str(port), "%r": user}
        return re.sub("%[dhnpr]", lambda token: tokens[token[0]], text)

    host, port, user = options["hostname"], int(setting("port", "22")), setting("user") or getpass.getuser()
    own_files = paths("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2")
    # If both ProxyJump and ProxyCommand are set, the first one applies.
    proxy = next((key for key in options if key in ("proxyjump", "proxycommand")), "")
    route = "" if setting(proxy).casefold() == "none" else setting(proxy)
    return Destination(
        host=host,
        port=port,
        user=user,
        known_as=setting("hostkeyalias") or (host if port == 22 else f"[{host}]:{port}").casefold(),
        known_hosts=(*own_files, *paths("globalknownhostsfile", "/etc/ssh/ssh_known_hosts")),
        new_keys=own_files[0] if own_files else None,
        strictness=setting("stricthostkeychecking", "ask").casefold(),
        identity_files=tuple(Path(name).expanduser() for name in options.get("identityfile") or _DEFAULT_KEYS),
        identities_only=setting("identitiesonly").casefold() == "yes",
        identity_agent=setting("identityagent") or None,
        batch_mode=setting("batchmode").casefold() == "yes",
        jumps=tuple(route.split(",")) if route and proxy == "proxyjump" else (),
        proxy_command=route.replace("%n", alias) if route and proxy == "proxycommand" else None,
    )
