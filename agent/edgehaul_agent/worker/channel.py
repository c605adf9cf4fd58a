"""The link between the agent and a worker: pickles over a socket, and tensors in shared memory."""

from __future__ import annotations

import json
import mmap
import os
import pickle
import select
import socket
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Optional, Union

from edgehaul_core.formats.onnx.contents import qualified
from edgehaul_core.manifest import InputRange, RunOptions
from edgehaul_core.messages import DeviceSettings, KernelList
from edgehaul_core.serialization import from_data
from edgehaul_core.tensor_bytes import Raw, from_raw, raw_view, to_raw
from edgehaul_core.tensors import Array, Tensors, dtype_name

# Up to this size the shared pages are kept between requests, which saves faulting them in again.
_KEPT_BYTES = 16 * 2**20
_ALIGNMENT = 64
# Up to this size a tensor rides in the message, which saves two system calls.
_INLINE_BYTES = 4096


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


@dataclass(frozen=True)
class WorkerRequest:
    """A worker's first message. With no `load`, it probes the back end and awaits another job."""

    backend: str
    settings: DeviceSettings
    load: Optional[Load] = None


@dataclass(frozen=True)
class Burst:
    """Up to `runs` inferences, of which only the first may start after `span_ns`. Times are the monotonic clock's.

    With `interval_ns`, the first request is due at `due_ns`, when the worker is still `backlog_ns` behind.
    """

    runs: int
    span_ns: int
    unrecorded_runs: int = 0
    interval_ns: Optional[int] = None
    due_ns: int = 0
    backlog_ns: int = 0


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


def shared_memory() -> int:
    """The descriptor of a nameless file in memory."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tensors")
    # Builds for old C libraries, such as conda's, lack that call. /dev/shm comes second as containers keep it small.
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        return os.dup(file.fileno())


class Channel:
    """The two ends take turns, so one block of memory serves both directions. Owns both descriptors.

    With `lending`, received tensors are views of that block, which hold only until the answer has been sent.
    """

    def __init__(self, socket_fd: int, memory_fd: int, *, lending: bool = False) -> None:
        self._socket = socket.socket(fileno=socket_fd)
        self._reader = self._socket.makefile("rb")
        self._poller = select.poll()
        self._poller.register(socket_fd, select.POLLIN)
        self._memory_fd = memory_fd
        self._lending = lending
        self._mapped = memoryview(b"")
        self._lent_bytes = self._sent_bytes = 0

    def send(self, body: dict[str, Any], tensors: Optional[Tensors] = None) -> None:
        # An output may be a view of an input, so it must not be written over one.
        entries: list[tuple[str, str, tuple[int, ...], Union[bytes, tuple[int, int]]]] = []
        offset = self._lent_bytes
        for name, array in (tensors or {}).items():
            if array.nbytes <= _INLINE_BYTES and array.dtype.kind != "O":
                entries.append((name, dtype_name(array), array.shape, to_raw(array)))
                continue
            data = raw_view(array)
            offset += -offset % _ALIGNMENT
            entries.append((name, dtype_name(array), array.shape, (offset, len(data))))
            while data:
                written = os.pwrite(self._memory_fd, data, offset)
                data, offset = data[written:], offset + written
        self._sent_bytes = offset
        self._socket.sendall(pickle.dumps((body, entries)))

    def wait(self, timeout_s: float) -> bool:
        """Whether `receive` would return, or fail, at once."""
        return bool(self._poller.poll(timeout_s * 1000))

    def receive(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Raises EOFError or OSError once the other end has gone."""
        try:
            body, entries = pickle.load(self._reader)
        except pickle.UnpicklingError as error:
            raise EOFError from error
        tensors, end = {}, 0
        for name, dtype, shape, place in entries:
            if not isinstance(place, bytes):
                end, place = sum(place), self._read(*place)
            tensors[name] = from_raw(name, dtype, shape, place)
        if self._lending:
            self._lent_bytes = end
        elif max(end, self._sent_bytes) > _KEPT_BYTES:
            os.ftruncate(self._memory_fd, 0)
        return body, tensors

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
        os.close(self._memory_fd)

    def _read(self, offset: int, size_bytes: int) -> Raw:
        if not (self._lending and size_bytes):
            return os.pread(self._memory_fd, size_bytes, offset)
        if len(self._mapped) < offset + size_bytes:
            self._mapped = memoryview(mmap.mmap(self._memory_fd, 0, prot=mmap.PROT_READ))
        return self._mapped[offset : offset + size_bytes]
