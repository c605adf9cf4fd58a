"""Accepts connections, and bounds their number and the memory of their bodies."""

from __future__ import annotations

import math
import socket
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from edgehaul_core.errors import ConflictError
from edgehaul_core.files import format_size
from edgehaul_core.http_server.connection import Connection, Respond
from edgehaul_core.http_server.messages import HttpError

MAX_BODIES_BYTES = 512 * 2**20
"""Once the other connections hold this much in bodies, a large request is refused."""
_POLL_S = 0.02


class HttpServer(ThreadingTCPServer):
    """Serves from construction until `close`, with a thread for each connection. Raises ConflictError if it cannot.

    At `max_connections`, a new connection replaces the one that has waited longest for its client, so that idle and
    slow clients cannot lock the others out.
    """

    allow_reuse_address = daemon_threads = True
    block_on_close = False

    def __init__(self, address: str, respond: Respond, max_connections: int) -> None:
        self._respond = respond
        self._connections: dict[socket.socket, Connection] = {}
        self._max_connections = self.request_queue_size = max_connections
        try:
            parts = urlsplit(f"//{address}")
            if not parts.hostname or parts.port is None:
                raise ValueError("it is not HOST:PORT")
            self.address_family = socket.AF_INET6 if ":" in parts.hostname else socket.AF_INET
            super().__init__((parts.hostname, parts.port), BaseRequestHandler)
        except (OSError, ValueError) as error:
            message = f"cannot listen on {address}: {getattr(error, 'strerror', None) or error}"
            raise ConflictError(message, hint="Choose a port that is free there.") from error
        threading.Thread(target=self.serve_forever, name="http", daemon=True).start()

    def close(self, grace_s: float = 0) -> None:
        """Requests that are being handled have `grace_s` to finish."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # This wakes the accepting thread.
        self.shutdown()
        self.server_close()
        deadline = time.monotonic() + grace_s
        while connections := list(self._connections.values()):
            late = time.monotonic() >= deadline
            for connection in connections:
                if late or connection.waiting_since_s < math.inf:
                    connection.shut_down()
            if late:
                return
            time.sleep(_POLL_S)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if len(connections := self._connections.copy()) >= self._max_connections:
            client, oldest = min(connections.items(), key=lambda item: item[1].waiting_since_s)
            if oldest.waiting_since_s == math.inf:
                return False
            oldest.shut_down()
            self._connections.pop(client, None)
        with suppress(OSError):
            self._connections[request] = Connection(request, self._respond, self._require_room)
        return request in self._connections

    def finish_request(self, request: Any, client_address: Any) -> None:
        if connection := self._connections.get(request):
            connection.serve()

    def shutdown_request(self, request: Any) -> None:
        self._connections.pop(request, None)
        super().shutdown_request(request)

    def service_actions(self) -> None:
        for connection in list(self._connections.values()):
            connection.enforce_deadline()

    def _require_room(self, asking: Connection) -> None:
        held_bytes = sum(each.held_bytes for each in list(self._connections.values()) if each is not asking)
        if held_bytes >= MAX_BODIES_BYTES:
            message = f"this port holds {format_size(held_bytes)} of other requests. Try again later."
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, message)
