"""The host's side of the Stage call."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

import grpc

from edgehaul.client.flow_control import FlowControl
from edgehaul.client.transfer.stream import UploadStream, packed
from edgehaul_core.errors import DamagedFileError, UnreachableError
from edgehaul_core.transfer.messages import Found, Lack, Receipt
from edgehaul_core.wire import agent_pb2 as pb
from edgehaul_core.wire.convert import from_message, to_message


class Upload:
    """Life cycle: enter, `send`, use the files on the device, exit. After that, the agent may delete unused files.

    After an interruption or a lost link the agent keeps them instead, for the next upload of that model.
    """

    def __init__(self, stage: Any, upload: UploadStream, timeout_s: float) -> None:
        self._upload = upload
        self._offer = to_message(pb.Offer, upload.offer())
        self._answers: queue.SimpleQueue[Lack | Found | None] = queue.SimpleQueue()
        self._finished = threading.Event()
        self._complete = self._concluded = False
        self._unreadable: OSError | None = None
        self._pace = FlowControl(upload.bwlimit_bytes_per_s)
        self._call = stage(self._requests(), timeout=timeout_s)

    def __enter__(self) -> Self:
        return self

    @property
    def sent_bytes(self) -> int:
        return self._pace.sent_bytes

    def send(self, on_progress: Callable[[int, int], None]) -> int:
        """Return the number of bytes sent. Progress counts the bytes of missing files that the device has written."""
        total_bytes = 0
        try:
            for answer in self._call:
                step = answer.WhichOneof("step")
                if step == "lack":
                    self._answers.put(lack := from_message(Lack, answer.lack))
                    total_bytes = sum(missing.file.size_bytes for missing in lack.missing)
                elif step == "found":
                    self._answers.put(from_message(Found, answer.found))
                elif step == "receipt":
                    self._pace.acknowledge(from_message(Receipt, answer.receipt))
                self._complete = step == "complete"
                if total_bytes and step != "found":
                    on_progress(total_bytes if self._complete else answer.receipt.written_bytes, total_bytes)
                if self._complete:
                    return self._pace.sent_bytes
        except grpc.RpcError:
            if self._unreadable is None:
                raise
            raise DamagedFileError(
                f"a file changed while it was being sent: {self._unreadable}",
                hint="Push again, and leave the file unchanged meanwhile.",
            ) from self._unreadable
        raise UnreachableError("the agent ended the transfer early")

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._concluded = self._complete and (kind is None or issubclass(kind, Exception))
        self._finished.set()
        self._pace.release()
        self._answers.put(None)
        if self._concluded:
            # The outcome is already decided; this only waits for the agent to clean up.
            with suppress(grpc.RpcError):
                next(self._call, None)
        self._call.cancel()

    def _requests(self) -> Iterator[pb.StageRequest]:
        yield pb.StageRequest(offer=self._offer)
        try:
            if isinstance(lack := self._answers.get(), Lack) and lack.missing:
                yield from self._supply(lack)
        except OSError as error:
            self._unreadable = error
            return
        self._finished.wait()
        if self._concluded:
            yield pb.StageRequest(part=b"")

    def _supply(self, lack: Lack) -> Iterator[pb.StageRequest]:
        def compressing() -> bool:
            return not self._pace.outruns(self._upload.encoder.encoding_s_per_byte)

        question = self._upload.question(lack)
        yield from self._paced([packed(question)])
        if isinstance(found := self._answers.get() if question else Found(()), Found):
            yield from self._paced(self._upload.stream(lack, question, found, compressing))

    def _paced(self, blocks: Iterable[bytes]) -> Iterator[pb.StageRequest]:
        for part in self._parts(blocks):
            if not self._pace.admit(len(part)):
                return
            yield pb.StageRequest(part=part)

    def _parts(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        unsent = bytearray()
        for block in blocks:
            unsent += block
            while len(unsent) >= (size_bytes := self._pace.part_bytes()):
                yield bytes(memoryview(unsent)[:size_bytes])
                del unsent[:size_bytes]
        if unsent:
            yield bytes(unsent)
