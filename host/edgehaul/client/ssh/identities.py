"""The user's keys and certificates, from the SSH agent and from files, in the order in which they are offered."""

from __future__ import annotations

import base64
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH
from paramiko.pkey import PublicBlob, UnknownKeyType

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh.config import Credentials
from edgehaul.client.ssh.host_certificates import CERTIFICATE_SUFFIX

_AGENT_TIMEOUT_S = 60.0
_PRIVATE_KEY_MAGIC = b"openssh-key-v1\0"
_UNUSABLE = (OSError, ValueError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType)


def identities(
    credentials: Credentials, prompts: Prompts, resources: ExitStack, locked: list[Path]
) -> Iterator[paramiko.PKey]:
    """Key files that need a passphrase are added to `locked`, and asked about only after every other key."""
    files = credentials.identity_files
    public = {path: _public_half(path) or _public_half(Path(f"{path}.pub")) for path in files}
    beside = [Path(f"{path}-cert.pub") for path in files]
    listed = [*map(_public_half, credentials.certificate_files or beside), *public.values()]
    certificates = [blob for blob in listed if blob and _is_certificate(blob)]
    held = _agent_keys(credentials.agent_socket, resources)
    offered: set[bytes] = set()

    def forms(key: paramiko.PKey) -> Iterator[paramiko.PKey]:
        for blob in [*(each for each in certificates if certifies(each, key.asbytes())), key.asbytes()]:
            if blob not in offered:
                offered.add(blob)
                yield _Offer(key, blob)

    # A server allows few attempts, so the keys that the configuration names come first.
    for key in held:
        if key.blob in listed or any(certifies(each, key.blob) for each in certificates):
            yield from forms(key)
    for path in (path for path in files if public[path] not in offered):
        try:
            yield from forms(_private_key(path))
        except (TypeError, paramiko.PasswordRequiredException):
            locked.append(path)
        except _UNUSABLE:
            continue  # As ssh does, go on without a key that cannot be used.
    for key in () if credentials.identities_only else held:
        yield from forms(key)
    for path in locked:
        if passphrase := prompts.secret(f"Passphrase for {path}"):
            with suppress(*_UNUSABLE):
                yield from forms(_private_key(path, passphrase.encode()))


def public_blob(content: bytes) -> bytes | None:
    """Return the public key or certificate in a file. OpenSSH's private key files hold theirs unencrypted."""
    with suppress(ValueError, IndexError):
        if not content.startswith(b"-----BEGIN"):
            kind, encoded = content.split()[:2]
            return blob if paramiko.Message(blob := base64.b64decode(encoded)).get_string() == kind else None
        body = base64.b64decode(content.split(b"-----")[2])
        if body.startswith(_PRIVATE_KEY_MAGIC):
            fields = paramiko.Message(body.removeprefix(_PRIVATE_KEY_MAGIC))
            _cipher, _derivation, _salt, _count = (*(fields.get_string() for _ in range(3)), fields.get_int())
            return fields.get_string()
    return None


def certifies(certificate: bytes, key: bytes) -> bool:
    """A certificate starts with its type and a nonce, and then repeats the fields of its key."""
    signed, plain = paramiko.Message(certificate), paramiko.Message(key)
    kind, _nonce = signed.get_string(), signed.get_string()
    same_kind = kind == plain.get_string().removesuffix(b"@openssh.com") + CERTIFICATE_SUFFIX.encode()
    return same_kind and signed.get_remainder().startswith(plain.get_remainder())


def _private_key(path: Path, passphrase: bytes | None = None) -> paramiko.PKey:
    """paramiko fails on a faulty certificate beside the key, so it gets a link that has no neighbours."""
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "key")).symlink_to(str(path.absolute()).removesuffix("-cert.pub"))
        return paramiko.PKey.from_path(link, passphrase)  # type: ignore[arg-type, unused-ignore]


def _is_certificate(blob: bytes) -> bool:
    return paramiko.Message(blob).get_string().endswith(CERTIFICATE_SUFFIX.encode())


def _public_half(path: Path) -> bytes | None:
    with suppress(OSError):
        return public_blob(path.read_bytes())
    return None


class _Offer(paramiko.PKey):
    """A key as it is shown to the server: by itself, or in one of its certificates."""

    def __init__(self, signer: paramiko.PKey, blob: bytes) -> None:
        self._signer = signer
        self.public_blob = PublicBlob(paramiko.Message(blob).get_string().decode(errors="replace"), blob)

    def sign_ssh_data(self, data: bytes, algorithm: str | None = None) -> paramiko.Message:
        try:
            return self._signer.sign_ssh_data(data, algorithm)
        except (paramiko.SSHException, OSError) as error:
            # An agent may decline, for example when its hardware key is unplugged. The next key is then tried.
            raise paramiko.AuthenticationException(str(error)) from error


class _Agent(AgentSSH):
    """paramiko's own class supports only SSH_AUTH_SOCK, and has no time-out."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]
        for key in self.get_keys():
            # Otherwise paramiko takes an RSA certificate for its bare key.
            key.inner_key = None  # type: ignore[attr-defined]


def _agent_keys(path: str | None, resources: ExitStack) -> tuple[paramiko.AgentKey, ...]:
    with suppress(OSError, paramiko.SSHException):
        if path:
            connection = resources.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_AGENT_TIMEOUT_S)
            connection.connect(path)
            return _Agent(connection).get_keys()
    return ()
