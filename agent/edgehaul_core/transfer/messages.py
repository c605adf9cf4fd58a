"""What the two sides of a transfer tell each other, beside the stream of bytes."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from edgehaul_core.manifest import File, require_within_limits

COUNT = struct.Struct("<Q")
"""In the stream: how many chunk hashes follow, and before each file, how many of its bytes are kept."""


@dataclass(frozen=True)
class Offer:
    """An interrupted transfer can be resumed if it names a `model`. `bases` are files that both sides may have."""

    files: tuple[File, ...]
    model: str = ""
    bases: tuple[File, ...] = ()

    def __post_init__(self) -> None:
        require_within_limits(self.files)
        require_within_limits(self.bases)


@dataclass(frozen=True)
class Missing:
    """A file that the device lacks. `kept_digest` is that of the `kept_bytes` which an earlier transfer left."""

    file: File
    kept_bytes: int
    kept_digest: str


@dataclass(frozen=True)
class Lack:
    """`bases` are the digests of those that the device has intact. `searches` invites a question about chunks."""

    missing: tuple[Missing, ...]
    bases: tuple[str, ...]
    decompresses: bool
    searches: bool


@dataclass(frozen=True)
class Run:
    """`count` chunks of the question, from number `first` on, lie in a row at `offset` of a stored file."""

    first: int
    count: int
    digest: str
    offset: int


@dataclass(frozen=True)
class Found:
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Receipt:
    """Totals so far: of the stream, of the files made from it, and what decoding costs the device."""

    received_bytes: int
    written_bytes: int
    decoding_s_per_byte: float


@dataclass(frozen=True)
class Complete:
    """Every offered file has matched its digest, and is on the disk."""
