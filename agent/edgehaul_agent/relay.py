"""Connects standard input and output to the agent's socket, which is how gRPC travels through SSH.

Unlike port forwarding, running a command needs no forwarding permission from sshd and no port on the device.
"""

from __future__ import annotations

import os
import socket
import threading
from contextlib import suppress

_BLOCK_BYTES = 256 * 1024


def relay(connection: socket.socket) -> None:
    """Copy data in both directions until either side closes."""

    def inward() -> None:
        with suppress(OSError):
            while data := os.read(0, _BLOCK_BYTES):
                connection.sendall(data)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=inward, daemon=True).start()
    with suppress(OSError):
        while data := memoryview(connection.recv(_BLOCK_BYTES)):
            while data:
                data = data[os.write(1, data) :]
