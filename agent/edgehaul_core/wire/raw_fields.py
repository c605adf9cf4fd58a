"""Takes a repeated bytes field out of a serialized message, and appends one, without protobuf's copies of its data."""

from __future__ import annotations

from collections.abc import Iterable

from google.protobuf.message import DecodeError

from edgehaul_core.tensor_bytes import Raw

MAX_FIELDS = 20_000
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def split(message: bytes, number: int) -> tuple[bytes, list[memoryview]]:
    """Return the message without field `number`, and views of that field's entries. Raises DecodeError."""
    view, kept, entries, offset = memoryview(message), list[memoryview](), list[memoryview](), 0
    try:
        while offset < len(message) and len(kept) + len(entries) < MAX_FIELDS:
            tag, start = _read_varint(message, offset)
            if tag & 7 in _FIXED_BYTES:
                end = start + _FIXED_BYTES[tag & 7]
            else:
                value, start = _read_varint(message, start)
                end = start if tag & 7 == _VARINT else start + value
            if tag == number << 3 | _SIZED:
                entries.append(view[start:end])
            else:
                kept.append(view[offset:end])
            offset = end
    except IndexError:
        raise DecodeError("a number is cut short or too long") from None
    if offset != len(message):
        raise DecodeError(f"it is cut short, or has over {MAX_FIELDS} fields")
    return b"".join(kept), entries


def append(message: bytes, number: int, entries: Iterable[Raw]) -> bytes:
    """Return the message with `entries` as its field `number`."""
    parts: list[Raw] = [message]
    for entry in entries:
        parts += _varint(number << 3 | _SIZED) + _varint(len(entry)), entry
    return b"".join(parts)


def _read_varint(data: bytes, offset: int) -> tuple[int, int]:
    if (value := data[offset]) < 0x80:
        return value, offset + 1
    value = 0
    for index in range(10):
        value |= (data[offset + index] & 0x7F) << 7 * index
        if data[offset + index] < 0x80:
            return value, offset + index + 1
    raise IndexError


def _varint(value: int) -> bytes:
    return bytes((value,)) if value < 0x80 else bytes((value & 0x7F | 0x80,)) + _varint(value >> 7)
