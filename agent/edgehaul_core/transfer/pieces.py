"""The lossless encodings of one piece of a file."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from enum import IntEnum
from importlib.util import find_spec
from typing import Optional

import numpy as np

from edgehaul_core.errors import DamagedFileError

MAX_PIECE_BYTES = 2**20
WIDTHS = (1, 2, 4, 8)
HEAD = struct.Struct("<BBII32sQ")

_NO_SOURCE = "00" * 32
_SAMPLE_BYTES = 16 * 1024
_WORTHWHILE = 0.98
# Four planes also separate the bytes of 16-bit weights. A piece that starts within a weight only rotates them.
_WEIGHT_WIDTH = 4


class Coding(IntEnum):
    PLAIN = 0
    COPY = 1
    PLANES = 2
    DIFFERENCE = 3


@dataclass(frozen=True)
class Piece:
    """The header of a piece, which is followed by `payload_bytes`. `width` is the number of byte planes.

    A copy and a difference refer to `size_bytes` at `offset` of the stored file whose digest is `source`.
    """

    coding: Coding
    size_bytes: int
    payload_bytes: int = 0
    width: int = 1
    source: str = _NO_SOURCE
    offset: int = 0

    @property
    def has_source(self) -> bool:
        return self.coding in (Coding.COPY, Coding.DIFFERENCE)

    def pack(self) -> bytes:
        source = bytes.fromhex(self.source)
        return HEAD.pack(self.coding, self.width, self.size_bytes, self.payload_bytes, source, self.offset)

    @classmethod
    def unpack(cls, head: bytes) -> Piece:
        coding, width, size_bytes, payload_bytes, source, offset = HEAD.unpack(head)
        if coding > max(Coding) or width not in WIDTHS:
            raise malformed(f"a piece has coding {coding} and width {width}")
        if not 0 < size_bytes <= MAX_PIECE_BYTES or payload_bytes > size_bytes:
            raise malformed(f"a piece of {payload_bytes} bytes unpacks to {size_bytes}; the limit is {MAX_PIECE_BYTES}")
        return cls(Coding(coding), size_bytes, payload_bytes, width, source.hex(), offset)


def can_compress() -> bool:
    return find_spec("zstandard") is not None


def plain(data: bytes) -> bytes:
    return Piece(Coding.PLAIN, len(data), len(data)).pack() + data


def compressed(data: bytes) -> bytes:
    """Compress as byte planes (for weights) or as a whole (for text). Encode plainly if a sample does not shrink."""
    sample = sample_of(data)
    size_bytes, width = min((len(_squeeze(sample, width)), width) for width in (1, _WEIGHT_WIDTH))
    if size_bytes > _WORTHWHILE * len(sample) or len(payload := _squeeze(data, width)) >= len(data):
        return plain(data)
    return Piece(Coding.PLANES, len(data), len(payload), width).pack() + payload


def difference(data: bytes, base: bytes, width: int, source: str, offset: int) -> bytes:
    """Encode the differences of `width`-byte elements' bit patterns, which are small integers for nearby floats."""
    steps = np.frombuffer(data, f"<i{width}") - np.frombuffer(base, f"<i{width}")
    payload = _squeeze(((steps << 1) ^ (steps >> (8 * width - 1))).astype(steps.dtype).tobytes(), width, planar=True)
    if len(payload) >= len(data):
        return compressed(data)
    return Piece(Coding.DIFFERENCE, len(data), len(payload), width, source, offset).pack() + payload


def decode(piece: Piece, payload: bytes, base: Optional[bytes]) -> bytes:
    """Return the piece's data. For a piece that has a source, `base` is the data that it refers to."""
    if piece.coding in (Coding.PLAIN, Coding.COPY):
        data = payload if base is None else base
    elif base is None:
        data = _expand(payload, piece)
    elif len(base) != piece.size_bytes or piece.size_bytes % piece.width:
        raise malformed(f"a difference of {piece.size_bytes} bytes does not fit its source")
    else:
        kind = f"<u{piece.width}"
        folded, one = np.frombuffer(_expand(payload, piece), kind), np.ones(1, kind)
        data = (np.frombuffer(base, kind) + ((folded >> one) ^ -(folded & one))).tobytes()
    if len(data) != piece.size_bytes:
        raise malformed(f"a piece of {piece.size_bytes} bytes has {len(data)}")
    return data


def sample_of(data: bytes) -> bytes:
    """Return a sample from the middle of `data`, aligned so that no element is split."""
    start = max(len(data) - _SAMPLE_BYTES, 0) // (2 * max(WIDTHS)) * max(WIDTHS)
    return data[start : start + _SAMPLE_BYTES]


def malformed(fault: str) -> DamagedFileError:
    return DamagedFileError(f"the transfer is malformed: {fault}", hint="Push again.")


def _squeeze(data: bytes, width: int, *, planar: bool = False) -> bytes:
    import zstandard

    if width == 1 and not planar:
        return zstandard.ZstdCompressor(level=3).compress(data)
    # Byte planes of weights have skewed statistics but no repeats. Barely searching for matches is twice as fast, and
    # gives smaller output.
    parameters = zstandard.ZstdCompressionParameters.from_level(
        1, min_match=7, hash_log=6, chain_log=6, search_log=1, strategy=zstandard.STRATEGY_FAST
    )
    frame, array = zstandard.ZstdCompressor(compression_params=parameters).compressobj(len(data)), _bytes(data)
    parts = []
    for plane in range(width):
        # Ending the block gives each plane a code table of its own.
        parts += [frame.compress(array[plane::width].tobytes()), frame.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)]
    return b"".join([*parts, frame.flush()])


def _expand(payload: bytes, piece: Piece) -> bytes:
    if not can_compress():
        raise malformed("a piece is compressed, and the device has no zstandard")
    import zstandard

    try:
        # The library would allocate whatever size the frame declares.
        if zstandard.frame_content_size(payload) != piece.size_bytes:
            raise malformed(f"a frame does not hold the {piece.size_bytes} bytes of its piece")
        planes = _bytes(zstandard.ZstdDecompressor().decompress(payload))
    except zstandard.ZstdError as error:
        raise malformed(str(error)) from error
    woven, start = np.empty_like(planes), 0
    for plane in range(piece.width):
        column = woven[plane :: piece.width]
        column[:] = planes[start : start + len(column)]
        start += len(column)
    return woven.tobytes()


def _bytes(data: bytes) -> np.typing.NDArray[np.uint8]:
    return np.frombuffer(data, np.uint8)
