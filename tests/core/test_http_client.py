"""The HTTP client's deadline, its bound on bodies and its use of proxies, against a server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from edgehaul_core.errors import UnreachableError
from edgehaul_core.http_client import HttpClient
from support.machine import free_port

STARTS = {"/headers": b"HTTP/1.0 200 OK\r\nX: ", "/body": b"HTTP/1.0 200 OK\r\n\r\n"}


@pytest.fixture
def server():
    """The paths in STARTS send one byte at a time until the client hangs up. Any other sends a megabyte."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                self.wfile.write(STARTS.get(self.path) or STARTS["/body"] + bytes(10**6))
                while self.path in STARTS and not ended.wait(0.01):
                    self.wfile.write(b"x")
            except OSError:
                server.hung_up.set()

    ended = threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.hung_up = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        ended.set()
        server.shutdown()


@pytest.mark.parametrize("path", STARTS)
def test_an_endless_response_is_cut_at_the_deadline_and_the_client_goes_on(server, path):
    with HttpClient() as client:
        with pytest.raises(UnreachableError, match="timed out"):
            client.fetch("GET", server.url + path, timeout_s=1, max_bytes=10**6)
        assert server.hung_up.wait(30)
        assert client.fetch("GET", server.url, timeout_s=30, max_bytes=10).content == bytes(10)


def test_a_body_that_is_not_wanted_is_not_awaited(server):
    with HttpClient() as client:
        assert client.fetch("GET", f"{server.url}/body", timeout_s=30, max_bytes=0).status_code == 200


def test_loopback_is_not_reached_through_a_proxy(server, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    with HttpClient() as client:
        assert client.fetch("GET", server.url, timeout_s=30, max_bytes=1).status_code == 200


@pytest.mark.parametrize("port", [free_port, lambda: "bad"], ids=["closed", "malformed"])
def test_a_failure_does_not_quote_the_url(port):
    with HttpClient() as client, pytest.raises(UnreachableError) as failure:
        client.fetch("GET", f"http://127.0.0.1:{port()}/SECRET", timeout_s=30, max_bytes=1)
    assert "SECRET" not in str(failure.value)
