"""The worker's ends of its clients' channels, and the queue of the requests that arrive on them.

A client is not trusted. Nothing here waits for one, and nothing that one sends is unpickled.
"""

from __future__ import annotations

import json
import os
import select
import socket
import threading
import time
from contextlib import suppress
from typing import Optional

import edgehaul_client as wire
from edgehaul_agent.limits import MAX_CHANNELS, MAX_MODEL_REQUESTS, require_memory_for
from edgehaul_agent.worker.control import ChannelGrant
from edgehaul_agent.worker.validation import InputRules
from edgehaul_core.errors import BusyError, EdgehaulError, InvalidInputError, error_to_data
from edgehaul_core.tensors import Array, Tensors

_LENT_BYTES = 64 * 1024
_LENT_DTYPES = {"float16", "float32", "float64", "uint8", "int8"}
"""The model reads large tensors of these types in place. The others may hold indices or shapes, and are copied: a
client could change them after the runtime has checked them."""
_MAX_ERROR_CHARACTERS = 4000
_ARMED = select.EPOLLIN | select.EPOLLONESHOT


class WorkerChannel:
    """Holds one request at a time: `receive`, `inputs`, and then one of `write` and `describe_error`, and `respond`."""

    def __init__(self, grant: ChannelGrant, socket_fd: int, memory_fd: int, rules: InputRules) -> None:
        self.id, self.owner, self.alone = grant.id, grant.owner, grant.alone
        self.socket = socket.socket(fileno=socket_fd)
        self.socket.setblocking(False)
        self.arrived_ns = self._responded_ns = time.monotonic_ns()
        self.abandoned = False
        self._block = wire.Block(memory_fd)
        self._rules = rules
        self._layout = b""
        self._valid_layout: Optional[bytes] = None
        self._tensors: list[tuple[wire.Slot, Array, bool]] = []
        self._end = 0

    def receive(self, buffer: memoryview) -> bool:
        """Read the next request's message. False if the channel has ended."""
        try:
            size = self.socket.recv_into(buffer)
        except OSError:
            return False
        if size < wire.SENT_NS.size:
            return False
        # The client's clock is believed only within the time in which it can have sent this.
        self.arrived_ns = min(max(wire.SENT_NS.unpack_from(buffer)[0], self._responded_ns), time.monotonic_ns())
        self._layout = bytes(buffer[wire.SENT_NS.size : size])
        return True

    def inputs(self) -> dict[str, Array]:
        """The request's tensors, which hold until the response. Raises InvalidInputError or OutOfMemoryError."""
        try:
            if self._layout != self._valid_layout:
                self._map()
            inputs = {slot.name: view if lent else wire.copy_of(slot, view) for slot, view, lent in self._tensors}
        except wire.Error as error:
            raise InvalidInputError(error.message, hint=error.hint) from error
        except (ValueError, TypeError, LookupError, RecursionError, OverflowError, OSError) as error:
            raise InvalidInputError(f"the request is malformed: {error}") from error
        if self._valid_layout is None:
            self._rules.require_form(inputs)
            self._valid_layout = self._layout
        self._rules.require_values(inputs)
        return inputs

    def write(self, outputs: Tensors) -> bytes:
        """Copy the outputs in after the inputs, of which they may be views. Returns the response."""
        try:
            return wire.OK + self._block.write(outputs, self._end)[0]
        except wire.Error as error:
            raise InvalidInputError(f"the outputs cannot be sent: {error.message}", hint=error.hint) from error
        except (OSError, OverflowError) as error:
            raise InvalidInputError(f"the outputs do not fit in shared memory: {error}") from error

    @staticmethod
    def describe_error(error: EdgehaulError) -> bytes:
        data = {key: text[:_MAX_ERROR_CHARACTERS] for key, text in error_to_data(error).items()}
        return wire.FAILED + json.dumps(data).encode()

    def respond(self, response: bytes) -> bool:
        """False if the client has gone, or does not read its responses."""
        self.alone, self._responded_ns = False, time.monotonic_ns()
        try:
            self.socket.send(response)
        except OSError:
            return False
        return True

    def close(self) -> None:
        self._tensors = []
        self.socket.close()
        self._block.close()

    def _map(self) -> None:
        self._valid_layout = None
        slots, self._end = wire.place(json.loads(self._layout), 0)
        require_memory_for(self._end, copies=2)
        self._tensors = []
        for slot, view in zip(slots, self._block.views(slots, self._end)):
            view.flags.writeable = False
            self._tensors.append((slot, view, slot.size_bytes > _LENT_BYTES and slot.dtype in _LENT_DTYPES))


class RequestQueue:
    """The kernel keeps the queue: epoll returns sockets in the order in which they became readable.

    Any number of threads may `take` from it, and the thread that takes a channel owns it until `finish`.
    """

    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._channels: dict[int, WorkerChannel] = {}
        self._lock = threading.Lock()
        self._emptied = threading.Condition(self._lock)
        self._stop_reader, self._stop_writer = os.pipe()
        self._epoll.register(self._stop_reader, select.EPOLLIN)
        self._stopped = False

    def add(self, channel: WorkerChannel) -> None:
        """Raises BusyError past a limit. The agent limits its own channels, so clients cannot crowd out its ports."""
        with self._lock:
            if channel.owner is not None:
                owners = [each.owner for each in self._channels.values() if each.owner is not None]
                if owners.count(channel.owner) >= MAX_MODEL_REQUESTS:
                    raise BusyError(
                        f"this process has {MAX_MODEL_REQUESTS} requests queued already", hint="Send fewer."
                    )
                if len(owners) >= MAX_CHANNELS:
                    raise BusyError(f"the model has {MAX_CHANNELS} channels open already", hint="Close some clients.")
            self._channels[channel.socket.fileno()] = channel
            self._epoll.register(channel.socket, _ARMED)

    def take(self, buffer: memoryview, timeout_s: float = -1) -> Optional[WorkerChannel]:
        """The channel of the oldest request, with its message read. None after the time-out, or once stopped."""
        while (events := self._epoll.poll(timeout_s, 1)) and not self._stopped:
            descriptor, flags = events[0]
            channel = self._channels[descriptor]
            if channel.receive(buffer):
                channel.abandoned = bool(flags & select.EPOLLHUP)
                return channel
            self._remove(channel)
        return None

    def finish(self, channel: WorkerChannel, response: bytes) -> None:
        if channel.respond(response):
            self._epoll.modify(channel.socket, _ARMED)
        else:
            self._remove(channel)

    def refuse_new_requests(self) -> None:
        """Requests that were sent are still served. A client that sends another gets an error, and asks the agent."""
        with self._lock:
            for channel in self._channels.values():
                with suppress(OSError):
                    channel.socket.shutdown(socket.SHUT_RD)

    def wait_until_empty(self, timeout_s: float) -> bool:
        with self._emptied:
            return self._emptied.wait_for(lambda: not self._channels, timeout_s)

    def stop(self) -> None:
        self._stopped = True
        os.write(self._stop_writer, b"\0")

    def _remove(self, channel: WorkerChannel) -> None:
        with self._emptied:
            del self._channels[channel.socket.fileno()]
            self._epoll.unregister(channel.socket)
            channel.close()
            self._emptied.notify_all()
