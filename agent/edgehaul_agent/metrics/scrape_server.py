"""The HTTP port that serves only /metrics, with no authentication."""

from __future__ import annotations

import gzip
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

from edgehaul_agent.metrics.log_once import LogOnce
from edgehaul_core.errors import ConflictError, EdgehaulError
from edgehaul_core.metrics.families import MetricSample
from edgehaul_core.metrics.text import CONTENT_TYPE, as_text

MAX_CONNECTIONS = 4
DEADLINE_S = 10.0
_SLOT_WAIT_S = 0.25
_MAX_REQUEST_BYTES = 16 * 1024


class MetricsPort(ThreadingTCPServer):
    """Serves from construction until `close`, one request per connection.

    When all connections are in use, an idle one is closed for the next, so idle clients cannot lock Prometheus out.
    """

    allow_reuse_address = daemon_threads = True
    block_on_close = False
    request_queue_size = 16

    def __init__(self, address: str, collect: Callable[[], list[MetricSample]]) -> None:
        self.collect, self.complaint = collect, LogOnce()
        self.heard: set[socket.socket] = set()
        self._deadlines: dict[socket.socket, float] = {}
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        try:
            parts = urlsplit(f"//{address}")
            self.address_family = socket.AF_INET6 if ":" in (parts.hostname or "") else socket.AF_INET
            if not (parts.hostname and parts.port):
                raise ValueError(address)
            super().__init__((parts.hostname, parts.port), _Scrape)
        except (OSError, ValueError) as error:
            raise ConflictError(
                f"the agent cannot listen on {address}", hint="Choose a port that is free there."
            ) from error
        threading.Thread(target=self.serve_forever, name="metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()
        for connection in self._deadlines.copy():
            _shut_down(connection)

    def service_actions(self) -> None:
        for connection, deadline in self._deadlines.copy().items():
            if time.monotonic() > deadline:
                _shut_down(connection)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if not self._room.acquire(timeout=_SLOT_WAIT_S):
            for connection in [c for c in self._deadlines.copy() if c not in self.heard][:1]:
                _shut_down(connection)
            if not self._room.acquire(timeout=_SLOT_WAIT_S):
                return False
        self._deadlines[request] = time.monotonic() + DEADLINE_S
        return True

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self.heard.discard(request)
        if self._deadlines.pop(request, None) is not None:
            self._room.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore clients that disconnect or send malformed requests."""


class _BoundedReader:
    """Reads a request's lines, up to a limit on their total size."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._left_bytes = stream, _MAX_REQUEST_BYTES
        self.close = stream.close

    def readline(self, limit: int) -> bytes:
        line: bytes = self._stream.readline(min(limit, self._left_bytes))
        self._left_bytes -= len(line)
        if not self._left_bytes:
            raise ConnectionAbortedError("the request is too long")
        return line


class _Scrape(BaseHTTPRequestHandler):
    server: MetricsPort
    rfile: Any
    server_version, sys_version = "edgehaul", ""

    def setup(self) -> None:
        super().setup()
        self.rfile = _BoundedReader(self.rfile)

    def do_GET(self) -> None:
        self.server.heard.add(self.request)
        if self.path.partition("?")[0] != "/metrics":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        try:
            body = as_text(self.server.collect())
        except (EdgehaulError, OSError) as error:
            self.server.complaint.make(f"metrics cannot be read: {error}")
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR)
            return
        self.server.complaint.withdraw("metrics can be read again")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", CONTENT_TYPE)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Log nothing, because scrapes would crowd everything else out of the log."""


def _shut_down(connection: socket.socket) -> None:
    """End a connection on which another thread waits."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
