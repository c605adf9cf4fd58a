"""An SSH connection, through whatever jump hosts or proxy command the configuration names."""

from __future__ import annotations

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import paramiko

from edgehaul.client.prompts import Prompts
from edgehaul.client.ssh import host_keys
from edgehaul.client.ssh.config import Destination, resolve
from edgehaul.client.ssh.login import log_in
from edgehaul.client.ssh.transport import Transport
from edgehaul_core.errors import ConfigError, UnreachableError
from edgehaul_core.http_common import is_loopback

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
    route = destination.route
    timeout_s = route.timeout_s or CONNECT_TIMEOUT_S
    proxy_output = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    try:
        if route.jump:
            gate = _connect(resolve(route.jump, config_file), config_file, prompts, resources, depth + 1)
            far_end = (destination.host, destination.port)
            stream: Any = gate.open_channel("direct-tcpip", far_end, ("127.0.0.1", 0), timeout=timeout_s)
        elif route.proxy_command:
            stream = _through_command(route.proxy_command, proxy_output, resources)
            stream = _passed_socket(stream, timeout_s) if route.proxy_passes_socket else stream
        else:
            stream = _directly(destination, timeout_s)
        resources.callback(stream.close)
        transport = resources.enter_context(Transport(stream))
        transport.banner_timeout = transport.handshake_timeout = timeout_s
        transport.channel_timeout = transport.auth_timeout = max(timeout_s, CONNECT_TIMEOUT_S)
        security = transport.get_security_options()
        security.key_types = host_keys.preferred_kinds(destination, tuple(security.key_types))
        transport.start_client(timeout=2 * timeout_s)
        is_on_loopback = route.is_direct and is_loopback(stream.getpeername()[0])
        host_keys.verify(destination, transport.get_remote_server_key(), prompts, is_on_loopback=is_on_loopback)
        log_in(transport, destination, prompts)
    except SSH_FAILURES as error:
        proxy_output.seek(0)
        cause = proxy_output.read(500).decode(errors="replace").strip() or getattr(error, "strerror", None) or error
        hint = "Check that the device is on, and that `ssh` reaches it."
        raise UnreachableError(f"SSH to {destination} failed: {cause}", hint=hint) from error
    return transport


def _directly(destination: Destination, timeout_s: float) -> socket.socket:
    route = destination.route
    if route.bind_interface and not route.bind_address:
        raise ConfigError(
            f"the SSH configuration sets BindInterface for {destination}, which is not supported",
            hint=f"Set BindAddress to the address of {route.bind_interface} instead.",
        )
    failure = OSError("it has no address")
    # As bytes, the name goes to the resolver as it does from ssh, and not through Python's IDNA codec.
    found = socket.getaddrinfo(os.fsencode(destination.host), destination.port, route.family, socket.SOCK_STREAM)
    for family, kind, protocol, _, address in found:
        with ExitStack() as undo:
            try:
                stream = undo.enter_context(socket.socket(family, kind, protocol))
                stream.settimeout(timeout_s)
                if route.bind_address:
                    stream.bind((route.bind_address, 0))
                stream.connect(address)
                # Otherwise a request that spans packets stalls for a delayed acknowledgement.
                stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            except OSError as error:
                failure = error
            else:
                undo.pop_all()
                return stream
    raise failure


def _through_command(command: str, errors: IO[bytes], resources: ExitStack) -> socket.socket:
    # paramiko's ProxyCommand uses no shell, never drains the error stream, and spins when the command ends.
    ours, theirs = socket.socketpair()
    resources.callback(ours.close)
    shell = os.environ.get("SHELL") or "/bin/sh"
    with theirs:
        process = subprocess.Popen(
            [shell, "-c", f"exec {command}"], stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors
        )
    resources.callback(process.wait)
    resources.callback(process.kill)
    return ours


def _passed_socket(proxy: socket.socket, timeout_s: float) -> socket.socket:
    proxy.settimeout(timeout_s)
    _, descriptors, _, _ = socket.recv_fds(proxy, 1, 1)
    if not descriptors:
        raise EOFError("ProxyUseFdpass is set, and the proxy command passed no connection")
    os.set_inheritable(descriptors[0], False)
    return socket.socket(fileno=descriptors[0])
