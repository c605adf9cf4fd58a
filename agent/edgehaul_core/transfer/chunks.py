"""Content-defined chunking, which host and device use to find the data that both already have."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Union

HASH_BYTES = 16
MAX_CHUNK_BYTES = 256 * 1024
MAX_ASKED = 2**18
"""The most chunks that the host may ask about, which covers about 20 GB. Data beyond that is simply sent."""
_AVERAGE_BYTES = 48 * 1024


class Chunk(NamedTuple):
    offset: int
    size_bytes: int
    hash: bytes


def can_cut() -> bool:
    return find_spec("pyfastcdc") is not None


def cut(path: Path) -> Iterator[Chunk]:
    from pyfastcdc import FastCDC

    with path.open("rb") as file:
        for chunk in FastCDC(_AVERAGE_BYTES, max_size=MAX_CHUNK_BYTES).cut_stream(file):
            yield Chunk(chunk.offset, chunk.length, hash_of(chunk.data))


def hash_of(data: Union[bytes, memoryview]) -> bytes:
    return hashlib.sha256(data).digest()[:HASH_BYTES]
