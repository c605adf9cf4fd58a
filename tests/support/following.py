"""Helpers for tests of followers."""

import http.client
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from edgehaul.registry.subscribe import subscription_for
from edgehaul.state.home import Home
from support.board import wait_until

FAST = {"interval_s": 0.1}


def _state(board):
    """A health report costs the agent more than a poll, so tests ask no faster than it polls."""
    time.sleep(0.05)
    (status,) = board.following()
    return status


def reaches(board, state, saying=""):
    """Wait until the board's one subscription is in that state."""

    def look():
        status = _state(board)
        return status if status.state == state and saying in status.detail and status.polled else None

    return wait_until(look)


def sees(board, published):
    """Wait until the board has dealt with that edition, and polled again."""
    wait_until(lambda: _state(board).edition == published.edition)
    return polls(board)


def polls(board, count=2):
    """Wait until the board has asked the registry so often, and is idle."""
    contacts = set()

    def look():
        status = _state(board)
        if status.state != "updating":
            contacts.add(status.last_contact_unix_s)
        return len(contacts) > count and status.state != "updating" and status

    return wait_until(look)


class Relay(ThreadingHTTPServer):
    """Stands before a registry and lists the requests. While `flowing` is clear, a large answer stalls halfway."""

    LARGE_BYTES = 500_000

    def __init__(self, registry):
        super().__init__(("127.0.0.1", 0), _Relaying)
        self.registry, self.requests = registry, []
        self.flowing, self.stalled = threading.Event(), threading.Event()
        self.flowing.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def before(self, address):
        return address.replace(self.registry.host, f"127.0.0.1:{self.server_port}")


class _Relaying(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers["Range"]))
        connection = http.client.HTTPConnection(self.server.registry.host, timeout=60)
        connection.request(self.command, self.path, headers=dict(self.headers))
        answer = connection.getresponse()
        body = answer.read()
        connection.close()
        with suppress(ConnectionError):
            self.send_response_only(answer.status)
            for header in answer.getheaders():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body[: len(body) // 2])
            if len(body) > Relay.LARGE_BYTES and not self.server.flowing.is_set():
                self.server.stalled.set()
                self.server.flowing.wait()
            self.wfile.write(body[len(body) // 2 :])

    do_HEAD = do_GET


def start_following(board, address):
    """Without waiting for the first poll."""
    board._client.follow(subscription_for(Home.from_environment(), address, **FAST))
