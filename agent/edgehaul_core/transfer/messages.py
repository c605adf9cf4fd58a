"""The control messages of a transfer, which accompany its stream of bytes."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from edgehaul_core.manifest import File, require_within_limits

COUNT = struct.Struct("<Q")
"""A count in the stream: the number of chunk hashes that follow, or before each file, the bytes to keep of it."""


@dataclass(frozen=True)
class Offer:
    """The files that the host wants the device to have.

    An interrupted transfer can be resumed only if it names a `model`. `bases` are earlier files that both sides may
    have.
    """

    files: tuple[File, ...]
    model: str = ""
    bases: tuple[File, ...] = ()

    def __post_init__(self) -> None:
        require_within_limits(self.files)
        require_within_limits(self.bases)


@dataclass(frozen=True)
class Missing:
    """A file that the device lacks. An earlier transfer left `kept_bytes` of it, whose digest is `kept_digest`."""

    file: File
    kept_bytes: int
    kept_digest: str


@dataclass(frozen=True)
class Lack:
    """The device's response to an offer.

    `bases` are the digests of the offered bases that it has intact. With `searches`, the host may ask it for chunks.
    """

    missing: tuple[Missing, ...]
    bases: tuple[str, ...]
    decompresses: bool
    searches: bool


@dataclass(frozen=True)
class Run:
    """`count` of the requested chunks, starting at number `first`, lie consecutively at `offset` of a stored file."""

    first: int
    count: int
    digest: str
    offset: int


@dataclass(frozen=True)
class Found:
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Receipt:
    """The stream bytes received and the file bytes written so far, and the device's decoding time per byte."""

    received_bytes: int
    written_bytes: int
    decoding_s_per_byte: float


@dataclass(frozen=True)
class Complete:
    """Every offered file has matched its digest and is on the disk."""
