"""An SSH connection, through whatever jump hosts or proxy command the configuration names."""

from __future__ import annotations

import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import paramiko

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh import host_keys
from edgehaul.client.ssh.config import Destination, resolve
from edgehaul.client.ssh.login import log_in
from edgehaul_core.errors import ConfigError, UnreachableError

CONNECT_TIMEOUT_S = 6.0
MAX_JUMPS = 8
SSH_FAILURES = (paramiko.SSHException, OSError, EOFError)


@contextmanager
def connected(target: str, config_file: Path | None, prompts: Prompts) -> Iterator[paramiko.Transport]:
    with ExitStack() as resources:
        yield _connect(resolve(target, config_file), config_file, prompts, resources, depth=0)


def _connect(
    destination: Destination, config_file: Path | None, prompts: Prompts, resources: ExitStack, depth: int
) -> paramiko.Transport:
    if depth > MAX_JUMPS:
        raise ConfigError(f"the route to {destination} has more than {MAX_JUMPS} jumps", hint="Does ProxyJump loop?")
    proxy_output = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    try:
        if destination.jumps:
            *earlier, last = destination.jumps
            jump = resolve(last, config_file)
            jump = replace(jump, jumps=tuple(earlier), proxy_command=None) if earlier else jump
            stream: Any = _connect(jump, config_file, prompts, resources, depth + 1).open_channel(
                "direct-tcpip", (destination.host, destination.port), ("127.0.0.1", 0), timeout=CONNECT_TIMEOUT_S
            )
        elif destination.proxy_command:
            stream = _through_command(destination.proxy_command, proxy_output, resources)
        else:
            stream = socket.create_connection((destination.host, destination.port), CONNECT_TIMEOUT_S)
            # Otherwise a request that spans packets stalls for a delayed acknowledgement.
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        resources.callback(stream.close)
        transport = resources.enter_context(paramiko.Transport(stream))
        transport.banner_timeout = transport.handshake_timeout = CONNECT_TIMEOUT_S
        transport.channel_timeout = transport.auth_timeout = CONNECT_TIMEOUT_S
        security = transport.get_security_options()
        security.key_types = host_keys.preferred_kinds(destination, tuple(security.key_types))
        transport.start_client(timeout=2 * CONNECT_TIMEOUT_S)
        host_keys.verify(destination, transport.get_remote_server_key(), prompts)
        log_in(transport, destination, prompts)
    except SSH_FAILURES as error:
        proxy_output.seek(0)
        cause = proxy_output.read(500).decode(errors="replace").strip() or getattr(error, "strerror", None) or error
        hint = "Check that the device is on, and that `ssh` reaches it."
        raise UnreachableError(f"SSH to {destination} failed: {cause}", hint=hint) from error
    return transport


def _through_command(command: str, errors: Any, resources: ExitStack) -> socket.socket:
    # paramiko's ProxyCommand uses no shell, never drains the error stream, and spins when the command ends.
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            ["/bin/sh", "-c", f"exec {command}"], stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors
        )
    resources.callback(process.wait)
    resources.callback(process.kill)
    return ours
