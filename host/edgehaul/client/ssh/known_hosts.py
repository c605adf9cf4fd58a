"""What is on record about a host's keys: known_hosts, KnownHostsCommand and RevokedHostKeys."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import paramiko

from edgehaul.client.ssh.config import Destination, Trust
from edgehaul.client.ssh.expansion import expand
from edgehaul.client.ssh.host_certificates import HostCertificate
from edgehaul.client.ssh.identities import public_blob
from edgehaul.client.ssh.openssh import run_helper
from edgehaul_core.errors import ConfigError

log = logging.getLogger(__name__)
_REVOCATION_LIST_MAGIC = b"SSHKRL\n\0"


@dataclass(frozen=True)
class Entry:
    """`file` is None for a line from KnownHostsCommand. `marker` is empty, `@revoked` or `@cert-authority`."""

    file: Path | None
    marker: str
    kind: str
    key: str


def entries_for(destination: Destination, key: paramiko.PKey | None) -> list[Entry]:
    """`key` is the one that the host has shown, if it has shown one yet."""
    trust = destination.trust
    printed = _run_command(trust.known_hosts_command, destination, key) if trust.known_hosts_command else ""
    return [*entries_in_files(trust, trust.known_as), *parse_entries(printed, trust.known_as, None)]


def entries_in_files(trust: Trust, name: str) -> Iterator[Entry]:
    for file in trust.known_hosts:
        with suppress(OSError):  # As ssh does, go on without a file that cannot be read.
            yield from parse_entries(file.read_text(encoding="utf-8-sig", errors="replace"), name, file)


def parse_entries(text: str, name: str, file: Path | None) -> Iterator[Entry]:
    # paramiko's own reader supports neither patterns nor markers.
    for fields in map(str.split, text.splitlines()):
        marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
        if len(fields) >= 3 and not fields[0].startswith("#") and _names(fields[0], name):
            yield Entry(file, marker, fields[1], fields[2])


def remember(trust: Trust, key: paramiko.PKey) -> None:
    if (file := trust.new_keys) is None:
        return
    name = paramiko.HostKeys.hash_host(trust.known_as) if trust.hashes_names else trust.known_as
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
        with file.open("a") as output:
            output.write("\n" * unfinished + f"{name} {key.get_name()} {key.get_base64()}\n")
    except OSError as error:
        log.warning("the host key of %s could not be added to %s: %s", trust.known_as, file, error.strerror)


def is_revoked_by(file: Path, key: paramiko.PKey, certificate: HostCertificate | None) -> bool:
    """The file holds public keys or a key revocation list. As in ssh, one that cannot be read refuses every host."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise _unreadable(file, error.strerror) from error
    if content.startswith(_REVOCATION_LIST_MAGIC):
        query = ["ssh-keygen", "-Q", "-f", str(file), "/dev/stdin"]
        done = run_helper(query, certificate.line if certificate else f"{key.get_name()} {key.get_base64()}")
        if done.returncode and "REVOKED" not in done.stdout:
            raise _unreadable(file, done.stderr)
        return done.returncode != 0
    lines = [line for line in map(bytes.split, content.splitlines()) if line and not line[0].startswith(b"#")]
    if not all(public_blob(b" ".join(line)) for line in lines):
        raise _unreadable(file, "a line is not a public key")
    shown = [key.get_base64(), *((certificate.authority, certificate.line.split()[1]) if certificate else ())]
    return any(each.encode() in line for line in lines for each in shown)


def _unreadable(file: Path, cause: str | None) -> ConfigError:
    return ConfigError(f"RevokedHostKeys names {file}, which cannot be read: {cause}")


def _run_command(command: str, destination: Destination, key: paramiko.PKey | None) -> str:
    about = {"I": "ORDER", "t": "NONE", "f": "NONE", "K": "NONE"}
    if key is not None:
        about = {"I": "HOSTNAME", "t": key.get_name(), "f": key.fingerprint, "K": key.get_base64()}
    tokens = {**destination.tokens, **about, "H": destination.trust.known_as}
    try:
        program, *arguments = shlex.split(command)
    except ValueError as error:
        raise ConfigError(f"KnownHostsCommand {command!r:.200} is not understood: {error}") from error
    done = run_helper([program, *(expand(argument, tokens) for argument in arguments)])
    if done.returncode:
        raise ConfigError(f"KnownHostsCommand {program} failed with status {done.returncode}: {done.stderr}")
    return done.stdout


def _names(patterns: str, host: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):
            return paramiko.HostKeys.hash_host(host, patterns) == patterns
        return False
    listed = patterns.casefold().replace("[", "[[]").split(",")
    matching = [pattern for pattern in listed if fnmatchcase(host.casefold(), pattern.lstrip("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
