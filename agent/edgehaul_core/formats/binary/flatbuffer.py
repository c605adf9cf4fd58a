"""A reader of FlatBuffers that checks every offset, and leaves in the file whatever it is not asked for.

Fields are addressed by slot: their position in the schema's table, in which a union takes two.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Optional

from edgehaul_core.formats.binary.protobuf import MAX_ITEMS, MAX_TEXT_BYTES
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.text import decode, printable

_OFFSET_BYTES = 4
_VTABLE_HEAD_BYTES = 4
# Writers share a string among the tables that name it, so a sound file is read several times over.
_MAX_PASSES = 64


def root_table(source: BoundedReader, offset: int = 0) -> Table:
    """`offset` is where the FlatBuffer starts in the file."""
    buffer = _Buffer(source)
    return Table(buffer, buffer.follow(offset))


class _Buffer:
    """Offsets may share a target, so a small file can describe an endless tree. A budget ends such a walk."""

    def __init__(self, source: BoundedReader) -> None:
        self.source = source
        self._tables_left = source.size_bytes // _OFFSET_BYTES
        self._bytes_left = source.size_bytes * _MAX_PASSES
        self._vtables: dict[int, tuple[int, ...]] = {}

    def require(self, offset: int, size_bytes: int) -> None:
        if offset < 0 or offset + size_bytes > self.source.size_bytes:
            raise self.source.corrupt(
                f"is truncated or damaged: it holds {self.source.size_bytes} bytes, "
                f"and refers to byte {offset + size_bytes}"
            )

    def read(self, offset: int, size_bytes: int) -> bytes:
        self.require(offset, size_bytes)
        self._bytes_left -= size_bytes
        if min(self._bytes_left, self._tables_left) < 0:
            raise self.source.corrupt("is damaged: it refers to the same parts over and over")
        return self.source.read(offset, size_bytes)

    def integers(self, offset: int, code: str, count: int = 1) -> tuple[int, ...]:
        return struct.unpack(f"<{count}{code}", self.read(offset, count * struct.calcsize(f"<{code}")))

    def follow(self, offset: int) -> int:
        return offset + self.integers(offset, "I")[0]

    def slots(self, table: int) -> tuple[int, ...]:
        """Where each field lies within the table at that offset; 0 for one that is absent."""
        self._tables_left -= 1
        start = table - self.integers(table, "i")[0]
        if start not in self._vtables:
            (size_bytes,) = self.integers(start, "H")
            if size_bytes < _VTABLE_HEAD_BYTES or size_bytes % 2:
                raise self.source.corrupt(f"is damaged: no table starts at byte {table}")
            count = (size_bytes - _VTABLE_HEAD_BYTES) // 2
            self._vtables[start] = self.integers(start + _VTABLE_HEAD_BYTES, "H", count)
        return self._vtables[start]


class Table:
    """A table that is still in the file. An absent field reads as 0 or as empty. `code` is one of `struct`'s."""

    def __init__(self, buffer: _Buffer, start: Optional[int]) -> None:
        self.source = buffer.source
        self._buffer = buffer
        self._start = start or 0
        self._slots = () if start is None else buffer.slots(start)

    def has(self, slot: int) -> bool:
        return slot < len(self._slots) and self._slots[slot] != 0

    def integer(self, slot: int, code: str) -> int:
        return self._buffer.integers(self._start + self._slots[slot], code)[0] if self.has(slot) else 0

    def integers(self, slot: int, code: str) -> tuple[int, ...]:
        start, count = self._list(slot, struct.calcsize(f"<{code}"))
        return self._buffer.integers(start, code, count)

    def floats(self, slot: int) -> tuple[float, ...]:
        start, count = self._list(slot, struct.calcsize("<f"))
        return struct.unpack(f"<{count}f", self._buffer.read(start, count * struct.calcsize("<f")))

    def byte_count(self, slot: int) -> int:
        """The length of a string or a vector of bytes, which is checked to lie in the file but is not read."""
        return self._vector(slot, 1)[1]

    def byte_range(self, slot: int) -> tuple[int, int]:
        """The offset and the length of a vector of bytes."""
        return self._vector(slot, 1)

    def data(self, slot: int) -> bytes:
        """A vector of bytes that is no weight, such as an operator's options."""
        return bytes(self.integers(slot, "B"))

    def text(self, slot: int) -> str:
        return self._string(self._start + self._slots[slot]) if self.has(slot) else ""

    def label(self, slot: int) -> str:
        """Text that is safe to print."""
        return printable(self.text(slot))

    def texts(self, slot: int) -> list[str]:
        start, count = self._list(slot, _OFFSET_BYTES)
        return [self._string(start + index * _OFFSET_BYTES) for index in range(count)]

    def table(self, slot: int) -> Table:
        return Table(self._buffer, self._target(slot))

    def tables(self, slot: int) -> Iterator[Table]:
        """Stream a vector of tables, however long it is."""
        start, count = self._vector(slot, _OFFSET_BYTES)
        for index in range(count):
            yield Table(self._buffer, self._buffer.follow(start + index * _OFFSET_BYTES))

    def _target(self, slot: int) -> Optional[int]:
        return self._buffer.follow(self._start + self._slots[slot]) if self.has(slot) else None

    def _vector(self, slot: int, item_bytes: int) -> tuple[int, int]:
        """The offset of the first item, and the number of items."""
        target = self._target(slot)
        if target is None:
            return 0, 0
        (count,) = self._buffer.integers(target, "I")
        self._buffer.require(target + _OFFSET_BYTES, count * item_bytes)
        return target + _OFFSET_BYTES, count

    def _list(self, slot: int, item_bytes: int) -> tuple[int, int]:
        start, count = self._vector(slot, item_bytes)
        if count > MAX_ITEMS:
            raise self.source.over_limit(MAX_ITEMS, "items in one list")
        return start, count

    def _string(self, reference: int) -> str:
        target = self._buffer.follow(reference)
        (size_bytes,) = self._buffer.integers(target, "I")
        self._buffer.require(target + _OFFSET_BYTES, size_bytes + 1)
        if size_bytes > MAX_TEXT_BYTES:
            raise self.source.over_limit(MAX_TEXT_BYTES, "bytes in one name")
        return decode(self._buffer.read(target + _OFFSET_BYTES, size_bytes))
