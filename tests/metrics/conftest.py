import ssl
import struct
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import cramjam
import pytest

from edgehaul_agent.metrics.encoding import STALE
from edgehaul_core.wire.remote_write_pb2 import WriteRequest


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, then with 204. None is no answer.

    Its clock is `ahead_s` ahead, or with None it gives no date. An answer but 204 is `words`, and echoes the request.
    """

    def __init__(self, certificate=None, key=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.ahead_s, self.calls, self.points = [], 0, [], []
        self.words = "not for"
        self.url = f"http{'s' * bool(key)}://127.0.0.1:{self.server_port}/write?key=SECRET"
        if key:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def values(self, name):
        return [value for labels, _, value in self.points if labels["__name__"] == f"edgehaul_{name}"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = cramjam.snappy.decompress_raw(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.statuses.pop(0) if self.server.statuses else 204
        for series in WriteRequest.FromString(bytes(body)).timeseries if status == 204 else ():
            for sample in series.samples:
                (value,) = struct.unpack("<d", sample.value_bits.to_bytes(8, "little"))
                labels = {label.name: label.value for label in series.labels}
                self.server.points.append((labels, sample.unix_ms, "stale" if sample.value_bits == STALE else value))
        self.server.calls.append((self.path, self.headers["Authorization"], self.client_address))
        if status is None:
            self.close_connection = True
            return
        quoted = (self.headers["Authorization"], self.path, *reversed(unquote(self.path).split("?")))
        echo = b"" if status == 204 else f"{self.server.words} {quoted}".encode()
        self.send_response_only(status)
        if self.server.ahead_s is not None:
            self.send_header("Date", self.date_time_string(time.time() + self.server.ahead_s))
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", str(len(echo)))
        self.end_headers()
        self.wfile.write(echo)


@pytest.fixture
def receivers():
    with ExitStack() as undo:

        def make(*tls):
            server = undo.enter_context(Receiver(*tls))
            undo.callback(server.shutdown)
            return server

        yield make


@pytest.fixture
def receiver(receivers):
    return receivers()
