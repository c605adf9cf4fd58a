"""The body of a remote write: protobuf, in one block of Snappy."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence

from edgehaul_core.wire import remote_write_pb2 as pb

try:
    from cramjam import snappy
except ImportError:
    snappy = None  # type: ignore[assignment]

Series = tuple[tuple[str, str], ...]
"""Labels, sorted by name."""
STALE = 0x7FF0000000000002
"""The bit pattern of Prometheus's stale marker, which ends a series."""
_LITERAL_BYTES = 2**16


def bits_of(value: float) -> int:
    return int.from_bytes(struct.pack("<d", value), "little")


def write_request(points: Mapping[Series, Sequence[tuple[int, int]]]) -> bytes:
    """Each point is a time in Unix milliseconds, and a value's bits."""
    request = pb.WriteRequest(
        timeseries=[
            pb.TimeSeries(
                labels=[pb.Label(name=name, value=value) for name, value in series],
                samples=[pb.Sample(unix_ms=unix_ms, value_bits=bits) for unix_ms, bits in its_points],
            )
            for series, its_points in points.items()
        ]
    )
    content = request.SerializeToString()
    return bytes(snappy.compress_raw(content)) if snappy else _as_literals(content)


def _as_literals(content: bytes) -> bytes:
    """Encode as uncompressed Snappy: the total length as a varint, then literals, each after its length minus one."""
    block, length = bytearray(), len(content)
    while length >= 0x80:
        block.append(length & 0x7F | 0x80)
        length >>= 7
    block.append(length)
    for start in range(0, len(content), _LITERAL_BYTES):
        piece = content[start : start + _LITERAL_BYTES]
        block += struct.pack("<BH", 61 << 2, len(piece) - 1) + piece
    return bytes(block)
