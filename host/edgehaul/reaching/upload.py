"""The host's side of the Stage call."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import grpc

from edgehaul.reaching.pace import Pace
from edgehaul_core.errors import UnreachableError
from edgehaul_core.manifest import File
from edgehaul_core.wire import agent_pb2 as pb
from edgehaul_core.wire.convert import from_message, to_message


class Upload:
    """Life cycle: enter, `send`, use the files on the device, leave. Leaving lets the agent collect them."""

    def __init__(self, stage: Any, files: Mapping[File, Path], timeout_s: float) -> None:
        self._files = files
        self._missing: queue.SimpleQueue[list[File]] = queue.SimpleQueue()
        self._finished = threading.Event()
        self._complete = False
        self._pace = Pace()
        self._call = stage(self._requests(), timeout=timeout_s)

    def __enter__(self) -> Self:
        return self

    def send(self, on_progress: Callable[[int, int], None]) -> int:
        """Progress counts the bytes that the device has acknowledged, of those that it lacked."""
        total_bytes = 0
        for answer in self._call:
            if answer.HasField("missing"):
                missing = [from_message(File, file) for file in answer.missing.files]
                total_bytes = sum(file.size_bytes for file in missing)
                self._missing.put(missing)
            if answer.complete:
                self._complete = True
                return total_bytes
            self._pace.acknowledge(answer.received_bytes)
            if total_bytes:
                on_progress(answer.received_bytes, total_bytes)
        raise UnreachableError("the agent ended the transfer early")

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._finished.set()
        self._pace.release()
        self._missing.put([])
        if self._complete and (kind is None or issubclass(kind, Exception)):
            # The work is decided by now; this only waits for the agent to tidy up.
            with suppress(grpc.RpcError):
                next(self._call, None)
        self._call.cancel()

    def _requests(self) -> Iterator[pb.StageRequest]:
        yield pb.StageRequest(offer=pb.Offer(files=[to_message(pb.File, file) for file in self._files]))
        # A file that changed or vanished ends the stream early, which the agent reports as damage.
        with suppress(OSError, KeyError):
            for file in self._missing.get():
                left_bytes = file.size_bytes
                with self._files[file].open("rb") as source:
                    while left_bytes and (chunk := source.read(self._pace.next_size(left_bytes))):
                        left_bytes -= len(chunk)
                        yield pb.StageRequest(chunk=chunk)
                if left_bytes:
                    return
            self._finished.wait()
