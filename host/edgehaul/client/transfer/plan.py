"""Cuts one file into pieces: copies of what the device has, differences from it, and the rest."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from edgehaul.client.transfer.weight_matching import Pair, Span

PIECE_BYTES = 512 * 1024


class Copy(NamedTuple):
    """The file's bytes from `offset` on are at `source_offset` of the stored file `source`."""

    offset: int
    size_bytes: int
    source: str
    source_offset: int


Planned = Copy | Pair | Span


def plan(file: Span, start: int, copies: Sequence[Copy], pairs: Sequence[Pair]) -> Iterator[Planned]:
    """The pieces from byte `start` on. `copies` and `pairs` are in the file's order."""
    for copy in [*copies, Copy(file.size_bytes, 0, "", 0)]:
        yield from _new_bytes(file, start, copy.offset, pairs)
        end = copy.offset + copy.size_bytes
        for offset, size_bytes in _cut(max(start, copy.offset), end):
            yield Copy(offset, size_bytes, copy.source, copy.source_offset + offset - copy.offset)
        start = max(start, end)


def _new_bytes(file: Span, start: int, end: int, pairs: Sequence[Pair]) -> Iterator[Pair | Span]:
    for index in range(max(bisect_right(pairs, start, key=lambda pair: pair.new.offset) - 1, 0), len(pairs)):
        pair = pairs[index]
        origin, width = pair.new.offset, pair.width
        if origin >= end:
            break
        # A chunk may end within an element, and a difference takes only whole ones.
        first = -(-max(start - origin, 0) // width) * width
        last = min(end - origin, pair.new.size_bytes) // width * width
        if first < last:
            yield from (file.part(*piece) for piece in _cut(start, origin + first))
            yield from (pair.part(*piece) for piece in _cut(first, last))
            start = origin + last
    yield from (file.part(*piece) for piece in _cut(start, end))


def _cut(start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut on a fixed grid, so that devices that start at different offsets share their later pieces."""
    while start < end:
        size_bytes = min(end, (start // PIECE_BYTES + 1) * PIECE_BYTES) - start
        yield start, size_bytes
        start += size_bytes
