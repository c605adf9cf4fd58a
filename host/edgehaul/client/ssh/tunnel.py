"""A private socket on the host that is tunnelled through SSH to the device's agent."""

from __future__ import annotations

import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import paramiko

from edgehaul.client.ssh.commands import RemoteCommand, agent_command
from edgehaul.client.ssh.connection import SSH_FAILURES
from edgehaul_core.endpoint import runtime_folder

_START_TIMEOUT_S = 150.0
_BLOCK_BYTES = 32 * 1024


@contextmanager
def tunnel(transport: paramiko.Transport, *, start: bool) -> Iterator[str]:
    """Yield a gRPC target that accepts one connection. If that is lost, the tunnel and SSH must both be reopened."""
    with ExitStack() as resources:
        command = agent_command("connect" if start else "attach")
        relay = resources.enter_context(closing(RemoteCommand(transport, command, _START_TIMEOUT_S, None)))
        relay.answer()
        # The agent sends first, and its first bytes may have been read along with the relay's response.
        early = relay.after_answer()
        path = runtime_folder() / f"ssh-{secrets.token_hex(8)}.sock"
        listener = resources.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        resources.callback(path.unlink, missing_ok=True)
        listener.listen(1)
        listener.settimeout(_START_TIMEOUT_S)

        def carry() -> None:
            with suppress(*SSH_FAILURES), listener.accept()[0] as near:
                listener.close()
                path.unlink(missing_ok=True)
                near.sendall(early)
                threading.Thread(
                    target=_copy, args=(near.recv, relay.channel.sendall, relay.close), daemon=True
                ).start()
                _copy(relay.channel.recv, near.sendall, lambda: near.shutdown(socket.SHUT_RDWR))

        threading.Thread(target=carry, daemon=True).start()
        yield f"unix:{path}"


def _copy(receive: Callable[[int], bytes], send: Callable[[bytes], object], finish: Callable[[], None]) -> None:
    with suppress(*SSH_FAILURES):
        try:
            while data := receive(_BLOCK_BYTES):
                send(data)
        finally:
            finish()
