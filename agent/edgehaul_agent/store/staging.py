"""The device's side of a transfer from a host."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterator, Sequence
from typing import Optional, Union

from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.chunk_index import find_chunks
from edgehaul_agent.store.intake import IncomingFile, Intake
from edgehaul_core.errors import CancelledError
from edgehaul_core.manifest import File
from edgehaul_core.transfer import chunks, pieces
from edgehaul_core.transfer.messages import COUNT, Complete, Found, Lack, Missing, Offer, Receipt
from edgehaul_core.transfer.pieces import Piece, malformed

Step = Union[Lack, Found, Receipt, Complete]
_QUIET_BYTES = 16 * 2**20
"""Send a receipt at least once per this many bytes written, since pieces copied on the device use little stream."""


def stage(blobs: Blobs, offer: Offer, stream: Iterator[bytes]) -> Generator[Step, None, None]:
    """Build the missing files from `stream`, then hold all files until it ends. An empty part marks completion."""
    with Intake(blobs, offer.model, offer.files) as intake:
        with intake.drafts() as drafts, blobs.all_pinned() as stored:
            yield _lack(blobs, offer, drafts, stored if drafts else ())
            if drafts:
                yield from _Receiver(blobs, stored, stream).receive(drafts)
        yield Complete()
        # gRPC can end a cancelled stream as if it were complete, so only an explicit empty part counts as completion.
        last = next(stream, None)
        if last:
            raise malformed("more bytes came than the offer declared")
        if last is not None:
            intake.conclude()


def _lack(blobs: Blobs, offer: Offer, drafts: Sequence[IncomingFile], stored: Sequence[File]) -> Lack:
    present = {file.digest for file in stored}
    bases = [file for file in offer.bases if file.digest in present and pieces.can_compress()]
    with blobs.holding(bases):
        damaged = blobs.missing(bases)
    return Lack(
        missing=tuple(Missing(draft.file, draft.kept_bytes, draft.kept_digest) for draft in drafts),
        bases=tuple(file.digest for file in bases if file not in damaged),
        decompresses=pieces.can_compress(),
        searches=bool(stored) and chunks.can_cut(),
    )


class _Receiver:
    def __init__(self, blobs: Blobs, stored: Sequence[File], stream: Iterator[bytes]) -> None:
        self._blobs = blobs
        self._stored = {file.digest: file for file in stored}
        self._stream = stream
        self._unread = bytearray()
        self._received_bytes = self._written_bytes = self._reported_bytes = self._decoded_bytes = 0
        self._decoding_s = 0.0

    def receive(self, drafts: Sequence[IncomingFile]) -> Iterator[Step]:
        (asked,) = COUNT.unpack((yield from self._take(COUNT.size)))
        if asked > chunks.MAX_ASKED or (asked and not chunks.can_cut()):
            raise malformed(f"it asks about {asked} chunks; the limit is {chunks.MAX_ASKED * chunks.can_cut()}")
        if asked:
            hashes = yield from self._take(asked * chunks.HASH_BYTES)
            yield Found(find_chunks(self._blobs, list(self._stored.values()), hashes))
        for draft in drafts:
            yield from self._fill(draft)
        if self._unread:
            raise malformed("more bytes came than the offer declared")

    def _fill(self, draft: IncomingFile) -> Iterator[Receipt]:
        (kept_bytes,) = COUNT.unpack((yield from self._take(COUNT.size)))
        if kept_bytes not in (0, draft.kept_bytes):
            raise malformed(f"it resumes {draft.file.path} at byte {kept_bytes}, and the device has {draft.kept_bytes}")
        end = self._written_bytes + draft.file.size_bytes
        self._written_bytes += kept_bytes
        with draft.writing(resume=kept_bytes > 0) as write:
            while self._written_bytes < end:
                piece = Piece.unpack((yield from self._take(pieces.HEAD.size)))
                write(self._decode(piece, (yield from self._take(piece.payload_bytes))))
                self._written_bytes += piece.size_bytes
                if self._written_bytes - self._reported_bytes >= _QUIET_BYTES:
                    yield self._receipt()

    def _decode(self, piece: Piece, payload: bytes) -> bytes:
        base, started = self._source_of(piece), time.perf_counter()
        data = pieces.decode(piece, payload, base)
        if piece.coding is pieces.Coding.PLANES:
            self._decoding_s += time.perf_counter() - started
            self._decoded_bytes += len(data)
        return data

    def _source_of(self, piece: Piece) -> Optional[bytes]:
        if not piece.has_source:
            return None
        if piece.source not in self._stored or piece.offset >= self._stored[piece.source].size_bytes:
            raise malformed(f"a piece refers to byte {piece.offset} of {piece.source}, which the device does not have")
        with self._blobs.path_of(piece.source).open("rb") as source:
            source.seek(piece.offset)
            return source.read(piece.size_bytes)

    def _take(self, size_bytes: int) -> Generator[Receipt, None, bytes]:
        """Return the stream's next bytes. Each part is acknowledged on arrival, because the host waits for that."""
        while len(self._unread) < size_bytes:
            part = next(self._stream, None)
            if not part:
                raise CancelledError("the transfer ended before its files were whole", hint="Push again to resume it.")
            self._unread += part
            self._received_bytes += len(part)
            yield self._receipt()
        with memoryview(self._unread) as unread:
            taken = bytes(unread[:size_bytes])
        del self._unread[:size_bytes]
        return taken

    def _receipt(self) -> Receipt:
        self._reported_bytes = self._written_bytes
        return Receipt(self._received_bytes, self._written_bytes, self._decoding_s / max(self._decoded_bytes, 1))
