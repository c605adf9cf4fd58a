"""Decides whether to trust a host's key."""

from __future__ import annotations

import shlex
import threading

import paramiko

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh.config import Destination, Trust
from edgehaul.client.ssh.known_hosts import Entry, entries_for, entries_in_files, is_revoked_by, remember
from edgehaul_core.errors import AccessDeniedError, ConfigError

_deciding = threading.Lock()


def preferred_kinds(destination: Destination, supported: tuple[str, ...]) -> list[str]:
    """Return the allowed algorithms, with the host's known key types first. Another would look like a changed key."""
    trust = destination.trust
    if not (allowed := [kind for kind in trust.algorithms or supported if kind in supported]):
        raise ConfigError(
            f"HostKeyAlgorithms allows none of the supported algorithms for {destination}",
            hint=f"Allow one of {', '.join(supported)}.",
        )
    entries = entries_for(destination, None) or _without_port(trust)
    known = {entry.kind for entry in entries if not entry.marker}
    return sorted(allowed, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in known)


def verify(destination: Destination, key: paramiko.PKey, prompts: Prompts) -> None:
    """Accept a known key, ask about a new host, and refuse a changed or revoked key."""
    trust = destination.trust
    if isinstance(key, paramiko.RSAKey) and key.get_bits() < trust.min_rsa_bits:
        raise AccessDeniedError(
            f"the host key of {trust.known_as} has {key.get_bits()} bits, and RequiredRSASize is {trust.min_rsa_bits}"
        )
    if any(is_revoked_by(file, key) for file in trust.revocation_files):
        raise _revoked(trust, key)
    if _is_known(trust, key, entries_for(destination, key)):
        return
    # The lock keeps devices that share a jump host from each prompting for its key.
    with _deciding:
        if not _is_known(trust, key, entries := entries_for(destination, key)):
            _require_consent(trust, key, entries, prompts)
            remember(trust, key)


def _is_known(trust: Trust, key: paramiko.PKey, entries: list[Entry]) -> bool:
    """Raise if the key is revoked or has changed."""
    on_record = [entry for entry in entries if not entry.marker]
    considered = entries if on_record else [*entries, *_without_port(trust)]
    markers = {entry.marker for entry in considered if entry.key == key.get_base64()}
    if "@revoked" in markers:
        raise _revoked(trust, key)
    if "" in markers or not on_record:
        return "" in markers
    file = on_record[0].file
    removal = shlex.join(["ssh-keygen", "-f", str(file), "-R", trust.known_as])
    raise AccessDeniedError(
        f"the host key of {trust.known_as} has changed to {_fingerprint(key)}, so this may be another machine",
        hint=f"If it was reinstalled, run: {removal}" if file else "The key on record comes from KnownHostsCommand.",
    )


def _require_consent(trust: Trust, key: paramiko.PKey, entries: list[Entry], prompts: Prompts) -> None:
    if trust.strictness in ("accept-new", "no", "false"):
        return
    if trust.strictness != "ask":
        hint = "StrictHostKeyChecking is on, so add the key to known_hosts yourself."
    elif prompts.trusts(trust.known_as, _fingerprint(key)):
        return
    else:
        hint = "If that is its key, pass --accept-host-key to `deploy device add` or `deploy agent install`."
    if any(entry.marker == "@cert-authority" for entry in entries):
        hint = f"Host certificates are not supported. {hint}"
    raise AccessDeniedError(f"the host key of {trust.known_as} is not known: {_fingerprint(key)}", hint=hint)


def _without_port(trust: Trust) -> list[Entry]:
    return list(entries_in_files(trust, trust.portless_name)) if trust.portless_name else []


def _revoked(trust: Trust, key: paramiko.PKey) -> AccessDeniedError:
    return AccessDeniedError(f"the host key of {trust.known_as} ({_fingerprint(key)}) is marked as revoked")


def _fingerprint(key: paramiko.PKey) -> str:
    return f"{key.algorithm_name} {key.fingerprint}"
