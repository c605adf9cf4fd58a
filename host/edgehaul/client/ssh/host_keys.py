"""Verifies host keys against known_hosts."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import paramiko

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh.config import Destination
from edgehaul_core.errors import AccessDeniedError

_deciding = threading.Lock()


@dataclass(frozen=True)
class _Entry:
    file: Path
    revoked: bool
    kind: str
    key: str


def preferred_kinds(destination: Destination, offered: tuple[str, ...]) -> list[str]:
    """Sort `offered` so that the host's known key types come first. Another type would look like a changed key."""
    known = {entry.kind for entry in _entries(destination) if not entry.revoked}
    return sorted(offered, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in known)


def verify(destination: Destination, key: paramiko.PKey, prompts: Prompts) -> None:
    """Accept a known key, ask about a new host, and refuse a changed or revoked key."""
    name, fingerprint = destination.known_as, f"{key.algorithm_name} {key.fingerprint}"
    # The lock keeps devices that share a jump host from each prompting for its key.
    with _deciding:
        entries = list(_entries(destination))
        matching = [entry for entry in entries if entry.key == key.get_base64()]
        if any(entry.revoked for entry in matching):
            raise AccessDeniedError(f"the host key of {name} ({fingerprint}) is marked as revoked")
        if matching:
            return
        for entry in entries:
            if not entry.revoked:
                raise AccessDeniedError(
                    f"the host key of {name} has changed to {fingerprint}, so this may be another machine",
                    hint=f"If it was reinstalled, run: ssh-keygen -f '{entry.file}' -R '{name}'",
                )
        if destination.strictness in ("yes", "true"):
            raise AccessDeniedError(
                f"the host key of {name} is not known: {fingerprint}",
                hint="StrictHostKeyChecking is on, so add the key to known_hosts yourself.",
            )
        automatic = destination.strictness in ("accept-new", "no", "off")
        if not automatic and not prompts.trusts(name, fingerprint):
            raise AccessDeniedError(
                f"the host key of {name} is not known: {fingerprint}",
                hint="If that is its key, pass --accept-host-key to `deploy device add` or `deploy agent install`.",
            )
        if (file := destination.new_keys) is None:
            return
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
        with file.open("a") as output:
            output.write("\n" * unfinished + f"{name} {key.get_name()} {key.get_base64()}\n")


def _entries(destination: Destination) -> Iterator[_Entry]:
    # paramiko's own reader supports neither patterns nor markers.
    for file in destination.known_hosts:
        with suppress(FileNotFoundError):
            for line in file.read_text(encoding="utf-8-sig", errors="replace").splitlines():
                fields = line.split()
                marker = fields.pop(0) if line.lstrip().startswith("@") else ""
                if len(fields) >= 3 and marker in ("", "@revoked") and _names(fields[0], destination.known_as):
                    yield _Entry(file, bool(marker), fields[1], fields[2])


def _names(patterns: str, host: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):
            return paramiko.HostKeys.hash_host(host, patterns) == patterns
        return False
    listed = patterns.casefold().replace("[", "[[]").split(",")
    matching = [pattern for pattern in listed if fnmatchcase(host.casefold(), pattern.lstrip("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
