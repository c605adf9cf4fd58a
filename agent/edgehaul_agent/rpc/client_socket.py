"""The socket at which `edgehaul_client` gets its channels. It offers inference, and nothing that changes the device."""

from __future__ import annotations

import errno
import json
import logging
import os
import select
import socket
import stat
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from edgehaul_agent.limits import SEND_FEWER
from edgehaul_agent.permissions import join_group_hint
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.store.attachments import Attachments
from edgehaul_client import PROTOCOL
from edgehaul_core import __version__
from edgehaul_core.errors import (
    BusyError,
    ConflictError,
    EdgehaulError,
    UsageError,
    VersionMismatchError,
    as_expected,
    error_to_data,
)
from edgehaul_core.tensors import TensorSpec

log = logging.getLogger(__name__)

MAX_SILENT = 256
"""Connections that have not sent their request yet. One more closes the oldest."""
MAX_WAITING = 512
"""Requests that wait for a model to load. Each has a thread."""
_MAX_REQUEST_BYTES = 8192
_KEEP_ALIVE_S = 1.0
_CREDENTIALS = struct.Struct("3i")


class ClientSocket:
    """Listens from its construction until `close`. Raises ConflictError if it cannot.

    The socket is for the agent's user. A `shared` one is also for the group that owns its folder.
    """

    def __init__(self, path: Path, router: ModelRouter, attachments: Attachments, *, shared: bool = False) -> None:
        self._path, self._router, self._attachments = path, router, attachments
        self._waiting = threading.Semaphore(MAX_WAITING)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            _remove_if_stale(path)
            self._listener.bind(str(path))
            if shared:
                os.chown(path, -1, path.parent.stat().st_gid)
                path.chmod(0o660)
        except OSError as error:
            self._listener.close()
            hint = (
                "Its folder must exist, and the agent's user must be able to write there and be in the folder's group. "
                + join_group_hint("GROUP")
            )
            raise ConflictError(f"the agent cannot listen at {path}: {error.strerror or error}", hint=hint) from error
        self._inode = path.stat().st_ino
        self._listener.listen(MAX_WAITING)
        self._listener.setblocking(False)
        self._thread = threading.Thread(target=self._accept, name="clients", daemon=True)
        self._thread.start()

    @property
    def is_in_place(self) -> bool:
        """False once something, such as a cleaner of temporary files, has removed the socket's file."""
        with suppress(OSError):
            return self._path.stat().st_ino == self._inode
        return False

    def close(self) -> None:
        """Open channels go on working until their worker ends."""
        if self.is_in_place:
            self._path.unlink(missing_ok=True)
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()

    def _accept(self) -> None:
        """A connection gets a thread only once its request is here, so silent ones cost a descriptor each."""
        poller, silent = select.poll(), dict[int, socket.socket]()
        poller.register(self._listener, select.POLLIN)

        def take(descriptor: int) -> socket.socket:
            poller.unregister(descriptor)
            return silent.pop(descriptor)

        while not (events := dict(poller.poll())).get(self._listener.fileno(), 0) & select.POLLHUP:
            for descriptor in events.keys() & silent.keys():
                self._start(take(descriptor))
            if self._listener.fileno() in events:
                if len(silent) >= MAX_SILENT:
                    take(next(iter(silent))).close()
                try:
                    connection, _ = self._listener.accept()
                except OSError:
                    time.sleep(0.05)  # The agent may be out of descriptors.
                    continue
                connection.setblocking(False)
                silent[connection.fileno()] = connection
                poller.register(connection, select.POLLIN)
        for connection in silent.values():
            connection.close()

    def _start(self, connection: socket.socket) -> None:
        if self._waiting.acquire(blocking=False):
            try:
                return threading.Thread(target=self._serve, args=(connection,), daemon=True).start()
            except RuntimeError:
                self._waiting.release()
        with connection, suppress(OSError):
            connection.recv(_MAX_REQUEST_BYTES)
            _send(connection, {"error": error_to_data(BusyError("too many clients are waiting", hint=SEND_FEWER))})
        return None

    def _serve(self, connection: socket.socket) -> None:
        descriptors: Sequence[int] = ()
        with connection, suppress(OSError):
            try:
                response, descriptors = self._response(connection, connection.recv(_MAX_REQUEST_BYTES))
            except Exception as error:
                if not isinstance(error, (EdgehaulError, OSError)):
                    log.error("a client's call failed unexpectedly", exc_info=error)
                response = {"error": error_to_data(as_expected(error))}
            _send(connection, response, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self._waiting.release()

    def _response(self, connection: socket.socket, message: bytes) -> tuple[dict[str, Any], Sequence[int]]:
        call, model, lost, version, name, live = _parse(message)
        if call == "hello":
            return {"version": __version__}, ()
        if call == "models":
            return {"models": {status.name: status.state for status in self._router.statuses()}}, ()
        if call == "describe":
            release = self._router.require(model).release
            inputs, outputs = (
                list(map(_spec, side)) for side in (release.description.inputs, release.description.outputs)
            )
            attached = list(release.manifest.attachments)
            return {"version": release.version, "inputs": inputs, "outputs": outputs, "attachments": attached}, ()
        if call == "attachment":
            with self._attachments.open(model, version, name) as file:
                return {"name": name}, (os.dup(file.fileno()),)
        pid, _, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
        channel = self._router.open_channel(model, pid, lost, _KeepAlive(connection), live=live)
        return channel.facts, channel.descriptors


class _KeepAlive:
    """A `KeepGoing` that tells a waiting client that the agent lives, and turns false once the client has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._sent_s, self._present = connection, time.monotonic(), True

    def __call__(self) -> bool:
        if time.monotonic() - self._sent_s > _KEEP_ALIVE_S:
            self._sent_s = time.monotonic()
            try:
                _send(self._connection, {})
            except OSError:
                self._present = False
        return self._present


def _parse(message: bytes) -> tuple[str, str, list[int], str, str, bool]:
    try:
        request = json.loads(message)
        protocol, call, lost = request["protocol"], request["call"], request.get("lost", [])
        model, version, name = texts = [request.get(key, "") for key in ("model", "version", "name")]
        numbered = isinstance(lost, list) and all(type(each) is int for each in lost)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise UsageError("the message is not a request of edgehaul_client") from error
    if protocol != PROTOCOL or call not in ("hello", "models", "describe", "open", "attachment"):
        raise VersionMismatchError("this agent does not know that call", hint="Upgrade it with `deploy agent install`.")
    if not (numbered and all(isinstance(text, str) for text in texts)):
        raise UsageError("the request's model, version and name must be strings, and its lost channels numbers")
    return call, model, lost, version, name, request.get("live") is not False


def _spec(spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "dtype": spec.dtype, "shape": spec.buffer_shape}


def _send(connection: socket.socket, response: dict[str, Any], descriptors: Sequence[int] = ()) -> None:
    socket.send_fds(connection, [json.dumps(response).encode()], descriptors)


def _remove_if_stale(path: Path) -> None:
    """Remove the socket that a killed agent left. Any other file, or a socket in use, makes `bind` fail."""
    with suppress(FileNotFoundError), socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(path.lstat().st_mode) and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()
