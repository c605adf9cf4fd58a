"""A link on loopback that can be cut, stalled or black-holed."""

import socket
import threading
from contextlib import suppress


class Relay:
    """A context manager. `sent_bytes` counts what has gone towards `port`."""

    def __init__(self, port):
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.sent_bytes = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self._sockets, self._swallowed = set(), set()
        self._limit_bytes = None
        self.limit_reached = threading.Event()
        self._released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def hold_after(self, size_bytes):
        """Carry that much more, then set `limit_reached` and wait for `release`."""
        self._released.clear()
        self._limit_bytes = self.sent_bytes + size_bytes

    def release(self):
        self._limit_bytes = None
        self._released.set()
        self.limit_reached.clear()

    def cut(self):
        """End every connection, black-holed ones included."""
        for end in self._sockets.copy():
            _shut(end)
        self._swallowed.clear()

    def black_hole(self):
        """The present connections carry nothing more, not even their own end."""
        self._swallowed |= self._sockets.copy()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._connect, args=self._listener.accept()[:1], daemon=True).start()

    def _connect(self, host):
        with host, suppress(OSError), socket.create_connection(self._target) as device:
            for end in (host, device):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets |= {host, device}
            back = threading.Thread(target=self._carry, args=(device, host, False), daemon=True)
            back.start()
            self._carry(host, device, True)
            back.join()
            self._sockets -= {host, device}

    def _carry(self, source, sink, counted):
        with suppress(OSError):
            while data := source.recv(65536):
                if counted:
                    self.sent_bytes += len(data)
                    if (limit_bytes := self._limit_bytes) is not None and self.sent_bytes > limit_bytes:
                        self.limit_reached.set()
                        self._released.wait()
                self.flowing.wait()
                if source not in self._swallowed:
                    sink.sendall(data)
        if source not in self._swallowed:
            _shut(sink)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
