"""Logging in: the SSH agent's keys, then key files, then a password. Secrets stay in memory."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import paramiko
from paramiko.agent import AgentSSH

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh.config import Destination
from edgehaul_core.errors import AccessDeniedError

_AGENT_TIMEOUT_S = 60.0


def log_in(transport: paramiko.Transport, destination: Destination, prompts: Prompts) -> None:
    prompts = Prompts() if destination.batch_mode else prompts
    methods: list[str] = []
    try:
        transport.auth_none(destination.user)
    except paramiko.BadAuthenticationType as refusal:
        methods = refusal.allowed_types
    locked: list[Path] = []
    with ExitStack() as resources:
        for key in _keys(destination, prompts, resources, locked) if "publickey" in methods else ():
            with suppress(paramiko.AuthenticationException):
                transport.auth_publickey(destination.user, key)
                break
    by_password = not {"password", "keyboard-interactive"}.isdisjoint(methods)
    if by_password and not transport.is_authenticated() and (password := prompts.secret(f"{destination}'s password")):
        with suppress(paramiko.AuthenticationException):
            transport.auth_password(destination.user, password)
    if not transport.is_authenticated():
        hint = f"{locked[0]} needs its passphrase: type it at a terminal, or use ssh-add." if locked else ""
        raise AccessDeniedError(
            f"SSH did not let {destination} in; it takes {', '.join(methods)}",
            hint=hint or "Check the user's name, or put your key there with ssh-copy-id.",
        )


def _keys(
    destination: Destination, prompts: Prompts, resources: ExitStack, locked: list[Path]
) -> Iterator[paramiko.PKey]:
    files = [path for path in destination.identity_files if path.is_file()]
    public = {path: _public_half(path) for path in files}
    held = _agent_keys(destination, resources)
    # A server allows few attempts, so the keys that the configuration names come first.
    named = [key for key in held if key.get_base64() in public.values()]
    yield from named
    unheld = [path for path in files if public[path] not in {key.get_base64() for key in named}]
    for path in unheld:
        try:
            yield paramiko.PKey.from_path(path)
        except (TypeError, paramiko.PasswordRequiredException):
            locked.append(path)
        except (OSError, ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
            continue  # As ssh does, go on without a key that cannot be used.
    if not destination.identities_only:
        yield from (key for key in held if key not in named)
    for path in locked:
        if passphrase := prompts.secret(f"Passphrase for {path}"):
            with suppress(ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
                yield paramiko.PKey.from_path(path, passphrase.encode())  # type: ignore[arg-type, unused-ignore]


def _public_half(path: Path) -> str | None:
    with suppress(OSError, IndexError):
        return (path if path.suffix == ".pub" else Path(f"{path}.pub")).read_text().split()[1]
    return None


class _Agent(AgentSSH):
    """paramiko's own class supports only SSH_AUTH_SOCK, and has no time-out."""

    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self._connect(connection)  # type: ignore[attr-defined]


def _agent_keys(destination: Destination, resources: ExitStack) -> tuple[paramiko.AgentKey, ...]:
    path = destination.identity_agent
    path = os.environ.get("SSH_AUTH_SOCK") if path in (None, "SSH_AUTH_SOCK") else path
    with suppress(OSError, paramiko.SSHException):
        if path and path != "none":
            connection = resources.enter_context(socket.socket(socket.AF_UNIX))
            connection.settimeout(_AGENT_TIMEOUT_S)
            connection.connect(str(Path(os.path.expandvars(path)).expanduser()))
            return _Agent(connection).get_keys()
    return ()
