"""One client's connection: its requests in turn, and the deadlines by which it must send and read."""

from __future__ import annotations

import math
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from edgehaul_core.http_common import is_loopback
from edgehaul_core.http_server.messages import HttpError, Request, Response
from edgehaul_core.tensor_bytes import Raw

PATIENCE_S = 10.0
"""For a request's head, and for any pause in a body."""
MIN_BYTES_PER_S = 4096
_LINGER_S = 5.0
_PIECE_BYTES = 32 * 1024

Respond = Callable[[Request], Response]
"""May raise HttpError."""


class Connection:
    """`serve` runs in a thread of its own, on a blocking socket. The other public methods are for the server's thread.

    `require_room` is called while a body arrives, and refuses it by raising HttpError.
    """

    def __init__(self, client: socket.socket, respond: Respond, require_room: Callable[[Connection], None]) -> None:
        self.is_on_loopback = is_loopback(client.getsockname()[0].removeprefix("::ffff:"))
        self.held_bytes = 0
        self.waiting_since_s = time.monotonic()
        """Since when the client has had to send something. Infinite while its request is being handled."""
        self._socket, self._respond, self._require_room = client, respond, require_room
        self._deadline_s, self._direction, self._timed_out = math.inf, socket.SHUT_RD, False
        self._stream = client.makefile("rb")
        self.readline = self._stream.readline
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def serve(self) -> None:
        with self._stream, suppress(OSError):
            while first := self._stream.peek(1)[:1]:
                if first in b"\r\n":  # Some clients end a body with an empty line.
                    self._stream.read(1)
                elif not self._exchange(first):
                    return self._linger()
        return None

    def enforce_deadline(self) -> None:
        if time.monotonic() > self._deadline_s:
            self._timed_out = True
            self.shut_down(self._direction)

    def shut_down(self, direction: int = socket.SHUT_RDWR) -> None:
        with suppress(OSError):
            self._socket.shutdown(direction)

    def read_into(self, buffer: memoryview) -> int:
        if self.held_bytes > _PIECE_BYTES:
            self._require_room(self)
        count = 0 if self._timed_out else self._stream.readinto1(buffer)
        self.held_bytes += count
        self._advance(count)
        return count

    def send(self, data: Raw) -> None:
        self._socket.sendall(data)

    def handling(self) -> None:
        """The request has arrived, and the client has no deadline until its response is sent."""
        self._deadline_s = self.waiting_since_s = math.inf

    def is_present(self) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        with suppress(OSError):
            return not poller.poll(0) or bool(self._socket.recv(1, socket.MSG_PEEK))
        return False

    def _exchange(self, first: bytes) -> bool:
        """Respond to one request. False if the connection cannot carry another."""
        self.waiting_since_s = time.monotonic()
        self._allow(PATIENCE_S, socket.SHUT_RD)
        request = None
        try:
            if not first.isalpha():
                raise HttpError(HTTPStatus.BAD_REQUEST, "this port speaks HTTP in plain text")
            response = self._respond(request := Request(self))
        except HttpError as error:
            response = (_too_slow() if self._timed_out else error).response
        keep_alive = request is not None and request.keeps_alive
        self._send_response(response, keep_alive, with_body=request is None or request.method != "HEAD")
        self._deadline_s, self.held_bytes, self.waiting_since_s = math.inf, 0, time.monotonic()
        return keep_alive

    def _send_response(self, response: Response, keep_alive: bool, *, with_body: bool) -> None:
        status, parts, headers = response
        size_bytes = sum(map(len, parts))
        lines = (
            f"HTTP/1.1 {status:d} {status.phrase}",
            f"Content-Length: {size_bytes}",
            "Connection: keep-alive" if keep_alive else "Connection: close",
            *headers,
            "\r\n",
        )
        parts = ["\r\n".join(lines).encode(), *(parts if with_body else ())]
        self._allow(PATIENCE_S, socket.SHUT_RDWR)
        self.held_bytes += size_bytes
        if size_bytes <= _PIECE_BYTES:
            return self.send(b"".join(parts))
        for part in parts:
            rest = memoryview(part)
            while rest:
                rest = rest[self._send_some(rest) :]
        return None

    def _send_some(self, data: memoryview) -> int:
        """A blocking `send` would return only once all of `data` is sent, and so would show no progress."""
        try:
            count = self._socket.send(data, socket.MSG_DONTWAIT)
        except BlockingIOError:
            count = self._socket.send(data[:_PIECE_BYTES])
        self._advance(count)
        return count

    def _linger(self) -> None:
        """Discard what the client still sends. Closing on unread data would reset the connection and lose the reply."""
        self._socket.shutdown(socket.SHUT_WR)
        self._allow(_LINGER_S, socket.SHUT_RDWR)
        while not self._timed_out and self._socket.recv(_PIECE_BYTES):
            pass

    def _allow(self, seconds: float, direction: int) -> None:
        self._deadline_s, self._direction = time.monotonic() + seconds, direction

    def _advance(self, count: int) -> None:
        self._deadline_s = min(self._deadline_s + count / MIN_BYTES_PER_S, time.monotonic() + PATIENCE_S)


def _too_slow() -> HttpError:
    message = f"the request paused for {PATIENCE_S:g} s, or arrived at less than {MIN_BYTES_PER_S} bytes a second"
    return HttpError(HTTPStatus.REQUEST_TIMEOUT, message)
