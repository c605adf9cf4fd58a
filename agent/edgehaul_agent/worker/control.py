"""The control link between the agent and a worker, and its messages. Applications' requests use channels instead."""

from __future__ import annotations

import json
import os
import pickle
import select
import socket
import struct
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Optional

from edgehaul_core.formats.onnx.contents import qualified
from edgehaul_core.manifest import InputRange, RunOptions
from edgehaul_core.messages import DeviceSettings, KernelList
from edgehaul_core.serialization import from_data
from edgehaul_core.tensors import Array, Tensors
from edgehaul_core.vision.recipe import Recipe

POLL_S = 0.1
_LENGTH = struct.Struct("<Q")
_MAX_DESCRIPTORS = 4


@dataclass(frozen=True)
class Load:
    """What to load. The paths of `model`, `stand_in` and `options` start at `folder`."""

    folder: str
    model: str
    cache: str
    digest: str = ""
    stand_in: Optional[str] = None
    options: RunOptions = field(default_factory=RunOptions)
    trace_folder: Optional[str] = None
    assumed_range: Optional[InputRange] = None
    recipe: Optional[Recipe] = None
    profile_folder: Optional[str] = None


@dataclass(frozen=True)
class WorkerRequest:
    """A worker's first message. With no `load`, it probes the back end and awaits another job."""

    backend: str
    settings: DeviceSettings
    load: Optional[Load] = None


@dataclass(frozen=True)
class Burst:
    """Up to `runs` inferences, of which only the first may start after `span_ns`. Times are the monotonic clock's.

    With `interval_ns`, the first request is due at `due_ns`, when the worker is still `backlog_ns` behind. A
    `saturated` burst keeps every lane busy.
    """

    runs: int
    span_ns: int
    unrecorded_runs: int = 0
    interval_ns: Optional[int] = None
    due_ns: int = 0
    backlog_ns: int = 0
    saturated: bool = False


@dataclass(frozen=True)
class ChannelGrant:
    """What the agent tells a worker of a new channel. `owner` is the client's process, or None for the agent.

    With `alone`, the first request was lost in a crash. It runs with no other, so that a second crash has one cause.
    The requests of a `live` channel come from an application.
    """

    id: int
    owner: Optional[int]
    alone: bool
    live: bool = True


def pack_kernels(kernels: KernelList) -> str:
    """Every probe carries the list and few read it all, so it travels and is kept as text."""
    return json.dumps(kernels, default=vars)


def unpack_kernels(packed: str, operators: Collection[str]) -> KernelList:
    """The kernels of these operators, spelled as in headers. With none, all."""
    wanted = set(operators)

    def chosen(item: dict[str, Any]) -> Optional[dict[str, Any]]:
        # Dropped as they are parsed, the others leave no megabytes of scattered memory in the agent.
        unwanted = wanted and "op" in item and qualified(item["domain"], item["op"]) not in wanted
        return None if unwanted else item

    data = json.loads(packed, object_hook=chosen)
    data["kernels"] = list(filter(None, data["kernels"]))
    return from_data(KernelList, data)


class ControlLink:
    """Pickled messages, each after its length. Only the agent and its worker hold its ends. It owns `socket_fd`."""

    def __init__(self, socket_fd: int) -> None:
        self._socket = socket.socket(fileno=socket_fd)

    def send(
        self,
        body: dict[str, Any],
        tensors: Optional[Tensors] = None,
        descriptors: Sequence[int] = (),
        while_blocked: Callable[[], None] = lambda: None,
    ) -> None:
        """`while_blocked` is called now and then while the other end does not read, and may raise."""
        message = memoryview(pickle.dumps((body, dict(tensors or {})), protocol=5))
        socket.send_fds(self._socket, [_LENGTH.pack(len(message))], descriptors)
        while message:
            try:
                message = message[self._socket.send(message, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                self._poll(select.POLLOUT, POLL_S)
                while_blocked()

    def wait(self, timeout_s: float) -> bool:
        """Whether a message has begun to arrive, or the other end has gone."""
        return self._poll(select.POLLIN, timeout_s)

    def receive(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Descriptors arrive under the key "descriptors". Raises EOFError or OSError once the other end has gone."""
        header, descriptors, _, _ = socket.recv_fds(self._socket, _LENGTH.size, _MAX_DESCRIPTORS)
        if len(header) < _LENGTH.size:
            raise EOFError
        rest = memoryview(message := bytearray(_LENGTH.unpack(header)[0]))
        while rest:
            if not (count := self._socket.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        body, tensors = pickle.loads(message)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        return ({**body, "descriptors": descriptors} if descriptors else body), tensors

    def hang_up(self) -> None:
        """Send no more. What the other end still sends can be received."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    def _poll(self, event: int, timeout_s: float) -> bool:
        poller = select.poll()
        poller.register(self._socket, event)
        return bool(poller.poll(timeout_s * 1000))
