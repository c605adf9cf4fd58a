"""Triton's system shared memory: regions of files in /dev/shm that a client on the device has registered."""

from __future__ import annotations

import os
import re
import stat
import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from edgehaul_agent.limits import require_memory_for
from edgehaul_core.errors import BusyError, ConflictError, InvalidInputError, NotFoundError
from edgehaul_core.tensor_bytes import Raw
from edgehaul_core.tensors import MAX_TENSOR_BYTES
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.infer_messages import SharedPlace

MAX_REGIONS = 1024
_MAX_NAME_CHARACTERS = 1024
_KEY = re.compile(r"/*([^/\0]{1,255})")


class Region:
    """The file stays open while a request uses it.

    It is read and written, and never mapped: the client could truncate it, and a mapping would then end the agent.
    """

    def __init__(self, request: pb.SystemSharedMemoryRegisterRequest) -> None:
        self.name, self.key, self.offset, self.size_bytes = request.name, request.key, request.offset, request.byte_size
        if not (found := _KEY.fullmatch(self.key)):
            raise InvalidInputError(f"{self.key!r:.300} is not a shared memory key", hint="Give one such as /input.")
        try:
            self.descriptor = os.open(f"/dev/shm/{found[1]}", os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            raise InvalidInputError(f"the shared memory {self.key!r} cannot be opened: {error.strerror}") from error
        weakref.finalize(self, os.close, self.descriptor)
        self.require_whole()

    def require_whole(self) -> None:
        found = os.fstat(self.descriptor)
        if not stat.S_ISREG(found.st_mode) or found.st_size < self.offset + self.size_bytes:
            raise InvalidInputError(
                f"the shared memory {self.key!r} holds {found.st_size} bytes, "
                f"and region {self.name!r} ends at {self.offset + self.size_bytes}"
            )


class RegionSpan(NamedTuple):
    """Where one tensor lies. `offset` counts from the start of the file."""

    region: Region
    offset: int
    size_bytes: int


def read_all(spans: Mapping[str, RegionSpan]) -> dict[str, Raw]:
    if (size_bytes := sum(span.size_bytes for span in spans.values())) > MAX_TENSOR_BYTES:
        raise InvalidInputError("the tensors pass the 2 GiB that one request holds", hint="Send less at once.")
    require_memory_for(size_bytes)
    buffers: dict[str, Raw] = {}
    for name, span in spans.items():
        buffers[name] = np.empty(span.size_bytes, np.uint8).data
        if os.preadv(span.region.descriptor, [buffers[name]], span.offset) != span.size_bytes:
            raise InvalidInputError(f"the shared memory {span.region.key!r} has shrunk since it was registered")
    return buffers


def write_all(spans: Mapping[str, RegionSpan], outputs: Mapping[str, Raw]) -> list[Raw]:
    """Write the outputs that have a span, if all of them fit. Returns the raw contents, where those are empty."""
    for name, span in spans.items():
        if (size_bytes := len(outputs[name])) > span.size_bytes:
            raise InvalidInputError(
                f"output {name!r} has {size_bytes} bytes, and its shared_memory_byte_size is {span.size_bytes}"
            )
        span.region.require_whole()
    for name, span in spans.items():
        if os.pwrite(span.region.descriptor, outputs[name], span.offset) != len(outputs[name]):
            raise InvalidInputError(f"/dev/shm has no room for region {span.region.name!r}")
    return [b"" if name in spans else data for name, data in outputs.items()]


class SharedRegions:
    """Regions last until they are unregistered or the agent ends. An empty name stands for all of them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._regions: dict[str, Region] = {}

    def register(self, request: pb.SystemSharedMemoryRegisterRequest) -> None:
        if not 0 < len(request.name) <= _MAX_NAME_CHARACTERS:
            raise InvalidInputError(f"a region's name has 1 to {_MAX_NAME_CHARACTERS} characters")
        with self._lock:
            if request.name in self._regions:
                raise ConflictError(f"region {request.name!r} is registered already", hint="Unregister it first.")
            if len(self._regions) >= MAX_REGIONS:
                raise BusyError(f"{MAX_REGIONS} regions are registered already", hint="Unregister some.")
            self._regions[request.name] = Region(request)

    def unregister(self, name: str) -> None:
        with self._lock:
            self._regions = {key: region for key, region in self._regions.items() if name and key != name}

    def named(self, name: str) -> list[Region]:
        return [self._require(name)] if name else list(self._regions.values())

    def spans_of(self, places: Mapping[str, SharedPlace]) -> dict[str, RegionSpan]:
        spans = {}
        for name, place in places.items():
            region = self._require(place.region)
            if (end := place.offset + place.size_bytes) > region.size_bytes:
                raise InvalidInputError(
                    f"tensor {name!r} ends at byte {end}, and region {region.name!r} holds {region.size_bytes}"
                )
            spans[name] = RegionSpan(region, region.offset + place.offset, place.size_bytes)
        return spans

    def _require(self, name: str) -> Region:
        if (region := self._regions.get(name)) is None:
            raise NotFoundError(
                f"no shared memory region is named {name!r:.300}", hint="Register it, also after the agent restarts."
            )
        return region
