"""Finds chunks in the stored files. Only an index is kept for each file, so no data is stored twice."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from edgehaul_agent.store.blobs import Blobs
from edgehaul_core.manifest import File
from edgehaul_core.transfer.chunks import HASH_BYTES, MAX_CHUNK_BYTES, Chunk, cut, hash_of
from edgehaul_core.transfer.messages import Run

_ENTRY = struct.Struct(f"<I{HASH_BYTES}s")


def find_chunks(blobs: Blobs, stored: Sequence[File], hashes: bytes) -> tuple[Run, ...]:
    """Locate the chunks with these hashes. Each is verified, so the intact parts of a damaged file can be used."""
    asked = [hashes[start : start + HASH_BYTES] for start in range(0, len(hashes), HASH_BYTES)]
    wanted = set(asked)
    places: dict[bytes, tuple[str, Chunk]] = {}
    for file in stored:
        if not wanted:
            break
        with suppress(OSError), blobs.path_of(file.digest).open("rb") as content:
            for chunk in _chunks(blobs.path_of(file.digest), blobs.index_of(file.digest), file.size_bytes):
                if chunk.hash in wanted and chunk.size_bytes <= MAX_CHUNK_BYTES:
                    content.seek(chunk.offset)
                    if hash_of(content.read(chunk.size_bytes)) == chunk.hash:
                        wanted.remove(chunk.hash)
                        places[chunk.hash] = file.digest, chunk
    runs: list[Run] = []
    follows = None
    for number, hash_ in enumerate(asked):
        if hash_ in places:
            digest, chunk = places[hash_]
            if follows == (number, digest, chunk.offset):
                runs[-1] = Run(runs[-1].first, runs[-1].count + 1, digest, runs[-1].offset)
            else:
                runs.append(Run(number, 1, digest, chunk.offset))
            follows = (number + 1, digest, chunk.offset + chunk.size_bytes)
    return tuple(runs)


def _chunks(blob: Path, index: Path, size_bytes: int) -> Iterator[Chunk]:
    """Yield a file's chunks from its index. The index is built on first use, and rebuilt if its sizes are wrong."""
    entries = b""
    with suppress(OSError):
        entries = index.read_bytes()
    if len(entries) % _ENTRY.size or sum(size for size, _ in _ENTRY.iter_unpack(entries)) != size_bytes:
        entries = b"".join(_ENTRY.pack(chunk.size_bytes, chunk.hash) for chunk in cut(blob))
        with suppress(OSError):
            index.write_bytes(entries)
    offset = 0
    for size, hash_ in _ENTRY.iter_unpack(entries):
        yield Chunk(offset, size, hash_)
        offset += size
