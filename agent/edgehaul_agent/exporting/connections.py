"""Ending a connection on which another thread waits."""

from __future__ import annotations

import socket
from contextlib import suppress


def cut(connection: socket.socket) -> None:
    """Enforces a deadline. A socket's own time-out starts anew with every byte, so it is none."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
