"""Produces the stream from which one device builds the files that it lacks."""

from __future__ import annotations

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from edgehaul.client.transfer.encoder import Encoder
from edgehaul.client.transfer.plan import PIECE_BYTES, Copy, Planned, plan
from edgehaul.client.transfer.weight_matching import Span, WeightIndex
from edgehaul_core.manifest import File
from edgehaul_core.transfer import pieces
from edgehaul_core.transfer.chunks import MAX_ASKED, Chunk
from edgehaul_core.transfer.messages import COUNT, Found, Lack, Missing, Offer

_MIN_ASKED_BYTES = 32 * 1024
"""For a smaller file, asking the device which chunks it has is not worth the round trip."""
_PIECES_AHEAD = 4
Question = list[tuple[str, Chunk]]
"""The chunks that the host asks the device about, each with the digest of its file."""


@dataclass(frozen=True)
class UploadStream:
    """The files to send to one device. If `name` gives the model's name, an interrupted transfer can be resumed.

    `change` is a pair: the new model in `files`, and an earlier model that the device may have.
    """

    files: Mapping[File, Path]
    name: str = ""
    change: tuple[WeightIndex, WeightIndex] | None = None
    bwlimit_bytes_per_s: float | None = None
    encoder: Encoder = field(default_factory=Encoder)

    def offer(self) -> Offer:
        return Offer(tuple(self.files), self.name, tuple(self.change[1].files) if self.change else ())

    def question(self, lack: Lack) -> Question:
        files = [missing.file for missing in lack.missing if lack.searches]
        large = [file for file in files if file.size_bytes >= _MIN_ASKED_BYTES]
        chunks = ((file.digest, chunk) for file in large for chunk in self.encoder.chunks(file, self.files[file]))
        return list(islice(chunks, MAX_ASKED))

    def stream(self, lack: Lack, question: Question, found: Found, compressing: Callable[[], bool]) -> Iterator[bytes]:
        """Yield the stream after the chunk query. A thread reads and encodes a few pieces ahead of the sender."""

        def encode(piece: Planned | bytes) -> bytes:
            if isinstance(piece, Copy):
                head = pieces.Piece(pieces.Coding.COPY, piece.size_bytes, 0, 1, piece.source, piece.source_offset)
                return head.pack()
            if isinstance(piece, Span) and not (lack.decompresses and compressing()):
                return pieces.plain(piece.read())
            return piece if isinstance(piece, bytes) else self.encoder.encode(piece)

        ahead: deque[Future[bytes]] = deque()
        with ThreadPoolExecutor(1, "encode") as thread:
            for piece in self._pieces(lack, _copies(question, found)):
                ahead.append(thread.submit(encode, piece))
                if len(ahead) > _PIECES_AHEAD:
                    yield ahead.popleft().result()
            yield from (encoded.result() for encoded in ahead)

    def _pieces(self, lack: Lack, copies: Mapping[str, list[Copy]]) -> Iterator[Planned | bytes]:
        pairs = self.encoder.pairs(*self.change) if self.change and lack.bases else {}
        for missing in lack.missing:
            file = Span(missing.file.digest, self.files[missing.file], 0, missing.file.size_bytes)
            kept_bytes = missing.kept_bytes if _starts_alike(file, missing) else 0
            yield COUNT.pack(kept_bytes)
            usable = [pair for pair in pairs.get(file.digest, ()) if pair.old.digest in lack.bases]
            yield from plan(file, kept_bytes, copies.get(file.digest, ()), usable)


def packed(question: Question) -> bytes:
    return COUNT.pack(len(question)) + b"".join(chunk.hash for _, chunk in question)


def _copies(question: Question, found: Found) -> dict[str, list[Copy]]:
    copies: defaultdict[str, list[Copy]] = defaultdict(list)
    for run in found.runs:
        offset, previous = run.offset, None
        for digest, chunk in question[run.first : run.first + run.count]:
            if digest == previous:
                last = copies[digest].pop()
                copies[digest].append(last._replace(size_bytes=last.size_bytes + chunk.size_bytes))
            else:
                copies[digest].append(Copy(chunk.offset, chunk.size_bytes, run.digest, offset))
            offset, previous = offset + chunk.size_bytes, digest
    return copies


def _starts_alike(file: Span, missing: Missing) -> bool:
    """Verify the device's partial file. After a power cut, it may have the right length but the wrong content."""
    digest = hashlib.sha256()
    for start in range(0, missing.kept_bytes, PIECE_BYTES):
        digest.update(file.part(start, min(PIECE_BYTES, missing.kept_bytes - start)).read())
    return digest.hexdigest() == missing.kept_digest
