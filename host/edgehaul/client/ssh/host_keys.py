"""Decides whether to trust a host's key."""

from __future__ import annotations

import shlex
import threading

import paramiko

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh.config import Destination, Trust
from edgehaul.client.ssh.host_certificates import CERTIFICATE_SUFFIX, HostCertificate
from edgehaul.client.ssh.known_hosts import Entry, entries_for, entries_in_files, is_revoked_by, remember
from edgehaul_core.errors import AccessDeniedError, ConfigError

_deciding = threading.Lock()


def preferred_kinds(destination: Destination, plain: tuple[str, ...]) -> list[str]:
    """Return the allowed algorithms, with those that can be verified first. Another would look like a changed key."""
    trust, supported = destination.trust, [*plain, *(kind + CERTIFICATE_SUFFIX for kind in plain)]
    if not (allowed := [kind for kind in trust.algorithms or supported if kind in supported]):
        raise ConfigError(
            f"HostKeyAlgorithms allows none of the supported algorithms for {destination}",
            hint=f"Allow one of {', '.join(plain)}.",
        )
    entries, portless = entries_for(destination, None), _without_port(trust)
    known = {each.kind for each in entries if not each.marker} or {each.kind for each in portless if not each.marker}
    has_authority = any(entry.marker == "@cert-authority" for entry in (*entries, *portless))

    def rank(kind: str) -> tuple[bool, bool]:
        key_type = "ssh-rsa" if kind.startswith("rsa-") else kind.removesuffix(CERTIFICATE_SUFFIX)
        return kind.endswith(CERTIFICATE_SUFFIX) != has_authority, key_type not in known

    return sorted(allowed, key=rank)


def verify(destination: Destination, key: paramiko.PKey, prompts: Prompts, *, is_on_loopback: bool) -> None:
    """Accept a known or certified key, ask about a new host, and refuse a changed or revoked key."""
    trust = destination.trust
    if isinstance(key, paramiko.RSAKey) and key.get_bits() < trust.min_rsa_bits:
        raise AccessDeniedError(
            f"the host key of {trust.known_as} has {key.get_bits()} bits, and RequiredRSASize is {trust.min_rsa_bits}"
        )
    certificate = HostCertificate.parse(key.public_blob.key_blob) if key.public_blob else None
    entries = entries_for(destination, key)
    with_any_port = [*entries, *_without_port(trust)]
    key_markers = _markers(with_any_port, key.get_base64())
    authority_markers = _markers(with_any_port, certificate.authority) if certificate else set()
    if "@revoked" in key_markers | authority_markers or any(
        is_revoked_by(file, key, certificate) for file in trust.revocation_files
    ):
        raise AccessDeniedError(f"the host key of {trust.known_as} ({_fingerprint(key)}) is marked as revoked")
    if is_on_loopback and trust.trusts_loopback:
        return
    fault = None
    if certificate and "@cert-authority" in authority_markers and not (fault := certificate.fault(trust)):
        return
    # As in ssh, a key with a faulty certificate is judged as if it had none.
    remark = f"; its certificate {fault}" if fault else ""
    if _is_known(trust, key, entries, remark) or "" in key_markers:
        return
    # The lock keeps devices that share a jump host from each prompting for its key.
    with _deciding:
        if not _is_known(trust, key, list(entries_in_files(trust, trust.known_as)), remark):
            _require_consent(trust, key, prompts, remark)
            remember(trust, key)


def _is_known(trust: Trust, key: paramiko.PKey, entries: list[Entry], remark: str) -> bool:
    """Raise if only other keys are on record."""
    on_record = [entry for entry in entries if not entry.marker]
    if not on_record or _markers(on_record, key.get_base64()):
        return bool(on_record)
    file = on_record[0].file
    removal = shlex.join(["ssh-keygen", "-f", str(file), "-R", trust.known_as])
    raise AccessDeniedError(
        f"the host key of {trust.known_as} has changed to {_fingerprint(key)}, so this may be another machine{remark}",
        hint=f"If it was reinstalled, run: {removal}" if file else "The key on record comes from KnownHostsCommand.",
    )


def _require_consent(trust: Trust, key: paramiko.PKey, prompts: Prompts, remark: str) -> None:
    if trust.strictness in ("accept-new", "no", "false"):
        return
    if trust.strictness != "ask":
        hint = "StrictHostKeyChecking is on, so add the key to known_hosts yourself."
    elif prompts.trusts(trust.known_as, _fingerprint(key)):
        return
    else:
        hint = "If that is its key, pass --accept-host-key to `deploy device add` or `deploy agent install`."
    raise AccessDeniedError(f"the host key of {trust.known_as} is not known: {_fingerprint(key)}{remark}", hint=hint)


def _markers(entries: list[Entry], key: str) -> set[str]:
    return {entry.marker for entry in entries if entry.key == key}


def _without_port(trust: Trust) -> list[Entry]:
    return list(entries_in_files(trust, trust.portless_name)) if trust.portless_name else []


def _fingerprint(key: paramiko.PKey) -> str:
    return f"{key.algorithm_name} {key.fingerprint}"
