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
from collections import deque
from contextlib import suppress
from typing import Optional

import numpy as np

import edgehaul_client as wire
from edgehaul_agent.limits import MAX_CHANNELS, MAX_MODEL_REQUESTS, require_memory_for
from edgehaul_agent.worker.control import ChannelGrant
from edgehaul_agent.worker.validation import InputRules
from edgehaul_core.errors import BusyError, EdgehaulError, InvalidInputError, OutOfMemoryError, error_to_data
from edgehaul_core.serialization import JSON_COPIES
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
        self.id, self.owner, self.alone, self.live = grant.id, grant.owner, grant.alone, grant.live
        self.socket = socket.socket(fileno=socket_fd)
        self.socket.setblocking(False)
        self.arrived_ns = self._responded_ns = time.monotonic_ns()
        self.abandoned = self.taken = False
        self._block = wire.Block(memory_fd)
        self._rules = rules
        self.layout = b""
        self._valid_layout: Optional[bytes] = None
        self._tensors: list[tuple[wire.Slot, Array, bool]] = []
        self.used_bytes = 0

    def receive(self, buffer: memoryview) -> Optional[bool]:
        """Read the next request's message. False if the channel has ended, and None if there is no message yet."""
        try:
            size = self.socket.recv_into(buffer)
        except BlockingIOError:
            return None
        except OSError:
            return False
        if size < wire.SENT_NS.size:
            return False
        # The client's clock is believed only within the time in which it can have sent this.
        self.arrived_ns = min(max(wire.SENT_NS.unpack_from(buffer)[0], self._responded_ns), time.monotonic_ns())
        self.layout = bytes(buffer[wire.SENT_NS.size : size])
        return True

    def has_hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.socket, select.POLLHUP)
        return bool(poller.poll(0))

    def inputs(self) -> dict[str, Array]:
        """The request's tensors, which hold until the response. Raises an EdgehaulError that fails it alone."""
        try:
            if self.layout != self._valid_layout:
                self._map()
            inputs = {slot.name: view if lent else wire.copy_of(slot, view) for slot, view, lent in self._tensors}
        except wire.Error as error:
            raise InvalidInputError(error.message, hint=error.hint) from error
        except OSError as error:
            raise BusyError(f"the worker cannot map the request's memory: {error.strerror}") from error
        except (ValueError, TypeError, LookupError, RecursionError, OverflowError) as error:
            raise InvalidInputError(f"the request is malformed: {error}") from error
        self._rules.require_values(inputs)
        return inputs

    @property
    def is_mapped(self) -> bool:
        """Whether the request's layout was sound, even if the model refused its tensors."""
        return bool(self._tensors)

    def copy_of_inputs(self, max_bytes: int) -> Optional[dict[str, Array]]:
        """The request's tensors, even if the model refused them. None if they are malformed or too large."""
        size_bytes = sum(
            slot.size_bytes * (JSON_COPIES if slot.dtype == wire.STRING else 1) for slot, *_ in self._tensors
        )
        if self.is_mapped and size_bytes <= max_bytes:
            with suppress(ValueError, RecursionError, MemoryError, OutOfMemoryError):
                require_memory_for(size_bytes)
                return {slot.name: wire.copy_of(slot, view) for slot, view, _ in self._tensors}
        return None

    def write(self, outputs: Tensors) -> bytes:
        """Copy the outputs in after the inputs, of which they may be views. Returns the response."""
        try:
            return wire.OK + self._block.write(outputs, self.used_bytes)[0]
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
        self._valid_layout, self._tensors = None, []
        slots, self.used_bytes = wire.place(json.loads(self.layout), 0)
        require_memory_for(self.used_bytes, copies=2)
        require_memory_for(sum(slot.size_bytes for slot in slots if slot.dtype == wire.STRING), JSON_COPIES)
        for slot, view in zip(slots, self._block.views(slots, self.used_bytes)):
            view.flags.writeable = False
            self._tensors.append((slot, view, slot.size_bytes > _LENT_BYTES and slot.dtype in _LENT_DTYPES))
        # Strings are parsed only for a model that takes them.
        no_text = np.array("", object)
        self._rules.require_form(
            {
                slot.name: np.broadcast_to(no_text, slot.shape) if slot.dtype == wire.STRING else view
                for slot, view, _ in self._tensors
            }
        )
        self._valid_layout = self.layout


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
        self._hang_ups = select.epoll()
        self._put_back: deque[WorkerChannel] = deque()
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._epoll.register(self._wake_reader, select.EPOLLIN)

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
            self._hang_ups.register(channel.socket, select.EPOLLHUP)

    def take(self, buffer: memoryview, timeout_s: float = -1) -> Optional[WorkerChannel]:
        """The channel of the oldest request, with its message read. None after the time-out, or once stopped."""
        while True:
            if self._put_back:
                with suppress(IndexError):
                    return self._put_back.popleft()
            if not (events := self._epoll.poll(timeout_s, 1)) or self._stopped:
                return None
            descriptor, flags = events[0]
            if descriptor == self._wake_reader:
                with suppress(BlockingIOError):
                    os.read(descriptor, 1)
            elif channel := self._own(descriptor, buffer):
                # The event may be that of a dropped channel which had the same descriptor.
                channel.abandoned = bool(flags & select.EPOLLHUP) and channel.has_hung_up()
                return channel

    def put_back(self, channel: WorkerChannel) -> None:
        """Return a taken request to the front of the queue."""
        self._put_back.append(channel)
        with suppress(BlockingIOError):
            os.write(self._wake_writer, b"\0")

    def drop_abandoned(self, buffer: memoryview) -> list[int]:
        """Free the queued requests whose callers have left, and return when each arrived.

        A caller that keeps timing out would otherwise fill the memory while every lane is busy.
        """
        dropped = []
        for descriptor, _ in self._hang_ups.poll(0):
            if channel := self._own(descriptor, buffer):
                dropped.append(channel.arrived_ns)
                self._remove(channel)
        return dropped

    def finish(self, channel: WorkerChannel, response: bytes) -> None:
        if channel.respond(response):
            self._release(channel)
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

    def _own(self, descriptor: int, buffer: memoryview) -> Optional[WorkerChannel]:
        """Take the channel and read its message. The event may be for a channel that has been dropped since."""
        with self._lock:
            if (channel := self._channels.get(descriptor)) is None or channel.taken:
                return None
            channel.taken = True
        if received := channel.receive(buffer):
            return channel
        (self._release if received is None else self._remove)(channel)
        return None

    def _release(self, channel: WorkerChannel) -> None:
        with self._lock:
            channel.taken = False
            self._epoll.modify(channel.socket, _ARMED)

    def _remove(self, channel: WorkerChannel) -> None:
        with self._emptied:
            del self._channels[channel.socket.fileno()]
            self._epoll.unregister(channel.socket)
            self._hang_ups.unregister(channel.socket)
            channel.close()
            self._emptied.notify_all()
