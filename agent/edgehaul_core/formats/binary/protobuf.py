"""A reader of the protobuf wire format that leaves in the file whatever it is not asked for."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from edgehaul_core.errors import CorruptModelError
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.text import decode, printable

MAX_TEXT_BYTES = 64 * 1024
MAX_ITEMS = 100_000
MAX_RANK = 64

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {_FIXED64: 8, _FIXED32: 4}
_VARINT_BYTES = 10
# What follows the tag of a small field, by wire type.
_SMALL_VALUES = {
    _VARINT: rb"[\x80-\xff]{0,9}[\x00-\x7f]",
    _FIXED64: rb".{8}",
    _SIZED: b"|".join(rb"\x%02x.{%d}" % (size, size) for size in range(32)),
    _FIXED32: rb".{4}",
}


class Field(NamedTuple):
    """One occurrence of a field. `value` is a varint's value, or else the offset at which the data starts."""

    number: int
    wire_type: int
    value: int
    end: int


class Message:
    """A message that is still in the file.

    It has several spans when a singular field occurs more than once, since protobuf merges the occurrences.
    """

    def __init__(self, source: BoundedReader, spans: Sequence[tuple[int, int]]) -> None:
        self.source = source
        self._spans = spans

    @property
    def size_bytes(self) -> int:
        return sum(end - start for start, end in self._spans)

    def pick(self, *numbers: int) -> Fields:
        """Find the fields with these numbers, in one pass."""
        found: dict[int, list[Field]] = {number: [] for number in numbers}
        for field in self.scan(found):
            occurrences = found[field.number]
            if len(occurrences) == MAX_ITEMS:
                raise self.source.over_limit(MAX_ITEMS, "items in one list")
            occurrences.append(field)
        return Fields(self.source, found)

    def each(self, *numbers: int) -> Iterator[tuple[int, Message]]:
        """Stream the messages in these fields with their field numbers, however many there are."""
        for field in self.scan(numbers):
            yield field.number, Message(self.source, [_span(self.source, field)])

    def scan(self, numbers: Container[int]) -> Iterator[Field]:
        """Check the framing of every field, and yield those with these numbers."""
        for offset, end in self._spans:
            previous_tag = 0
            while offset < end:
                tag, field = self._field_at(offset, end)
                offset = field.end
                if field.number in numbers:
                    yield field
                elif tag == previous_tag and tag < 0x80:
                    offset = self._skip_run(tag, offset, end)
                previous_tag = tag

    def _field_at(self, offset: int, end: int) -> tuple[int, Field]:
        tag, start = _varint(self.source, offset, end)
        number, wire_type = tag >> 3, tag & 7
        if number == 0 or wire_type not in _SMALL_VALUES:
            raise _malformed(self.source, offset)
        if wire_type == _VARINT:
            return tag, Field(number, wire_type, *_varint(self.source, start, end))
        if wire_type == _SIZED:
            size_bytes, start = _varint(self.source, start, end)
        else:
            size_bytes = _FIXED_BYTES[wire_type]
        if start + size_bytes > end:
            raise _overrun(self.source, offset, end)
        return tag, Field(number, wire_type, start, start + size_bytes)

    def _skip_run(self, tag: int, offset: int, end: int) -> int:
        """Pass many small fields at once: a tree ensemble stores millions of values, each with its tag."""
        buffer, index = self.source.window(offset, 0)
        run = _run_pattern(tag).match(buffer, index, min(len(buffer), index + end - offset))
        return offset + run.end() - index if run else offset


class Fields:
    """Picked fields. As in protobuf, an absent one reads as zero or empty, and the last occurrence wins."""

    def __init__(self, source: BoundedReader, found: dict[int, list[Field]]) -> None:
        self.source = source
        self._found = found

    def has(self, number: int) -> bool:
        return bool(self._found[number])

    def integer(self, number: int) -> int:
        if not self.has(number):
            return 0
        field = self._found[number][-1]
        if field.wire_type != _VARINT:
            raise _malformed(self.source, field.value)
        return _signed(field.value)

    def integers(self, number: int) -> list[int]:
        """A repeated integer, packed or not."""
        return self._integers(number, MAX_ITEMS, "items in one list")

    def dimensions(self, number: int) -> list[int]:
        """A repeated integer that is a shape, and so is short enough to multiply out."""
        return self._integers(number, MAX_RANK, "dimensions in one shape")

    def raw(self, number: int) -> bytes:
        return self._bytes(self._found[number][-1]) if self.has(number) else b""

    def text(self, number: int) -> str:
        return decode(self.raw(number))

    def label(self, number: int) -> str:
        """Text that is only ever shown, and so need not stay exact."""
        return printable(self.text(number))

    def texts(self, number: int) -> list[str]:
        return [decode(self._bytes(field)) for field in self._found[number]]

    def count(self, number: int) -> int:
        return len(self._found[number])

    def text_at(self, number: int, index: int) -> str:
        return decode(self._bytes(self._found[number][index]))

    def message(self, number: int) -> Message:
        return Message(self.source, [_span(self.source, field) for field in self._found[number]])

    def messages(self, number: int) -> list[Message]:
        return [Message(self.source, [_span(self.source, field)]) for field in self._found[number]]

    def _bytes(self, field: Field) -> bytes:
        start, end = _span(self.source, field)
        if end - start > MAX_TEXT_BYTES:
            raise self.source.over_limit(MAX_TEXT_BYTES, "bytes in one name")
        return self.source.read(start, end - start)

    def _integers(self, number: int, limit: int, what: str) -> list[int]:
        values: list[int] = []
        for value in self._varints(number):
            if len(values) == limit:
                raise self.source.over_limit(limit, what)
            values.append(_signed(value))
        return values

    def _varints(self, number: int) -> Iterator[int]:
        for field in self._found[number]:
            if field.wire_type == _VARINT:
                yield field.value
                continue
            offset, end = _span(self.source, field)
            while offset < end:
                value, offset = _varint(self.source, offset, end)
                yield value


def _varint(source: BoundedReader, offset: int, end: int) -> tuple[int, int]:
    """The unsigned value at `offset`, and the offset after it."""
    available = min(_VARINT_BYTES, end - offset)
    buffer, index = source.window(offset, available)
    value = 0
    for position in range(available):
        byte = buffer[index + position]
        value |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            return value & (2**64 - 1), offset + position + 1
    raise _malformed(source, offset) if available == _VARINT_BYTES else _overrun(source, offset, end)


def _signed(value: int) -> int:
    return value - 2**64 if value >= 2**63 else value


def _span(source: BoundedReader, field: Field) -> tuple[int, int]:
    if field.wire_type != _SIZED:
        raise _malformed(source, field.end)
    return field.value, field.end


@cache
def _run_pattern(tag: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:\x%02x(?:%s))+" % (tag, _SMALL_VALUES[tag & 7]), re.DOTALL)


def _malformed(source: BoundedReader, offset: int) -> CorruptModelError:
    return source.corrupt(f"is damaged: it holds no valid field at byte {offset}")


def _overrun(source: BoundedReader, offset: int, end: int) -> CorruptModelError:
    if end == source.size_bytes:
        return source.corrupt(f"is truncated: the field at byte {offset} runs past the end, at byte {end}")
    return source.corrupt(f"is damaged: the field at byte {offset} runs past the message that holds it")
