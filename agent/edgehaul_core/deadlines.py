"""Deadlines for connections. A socket's own time-out starts anew with every byte, so it is none."""

from __future__ import annotations

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def cut(connection: socket.socket) -> None:
    """Ends a connection on which another thread waits."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def cut_after(timeout_s: float, connection: socket.socket) -> Iterator[None]:
    """Ends the connection if the block takes longer."""
    timer = threading.Timer(timeout_s, cut, (connection,))
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
