"""Makes an `.ort` file's bytes deterministic.

After the model, ONNX Runtime writes a table of each operator's type constraints, in the order of a randomly seeded hash
table. A FlatBuffer is written from its end, so that table is at the start of the file. Nothing in the model refers to
it, so it can be rewritten without touching the rest.
"""

from __future__ import annotations

import mmap
import shutil
from collections.abc import Sequence
from pathlib import Path

from flatbuffers import Builder, encode, number_types, packer  # type: ignore[import-untyped]
from flatbuffers.table import Table  # type: ignore[import-untyped]

_IDENTIFIER = b"ORTM"
_VERSION, _MODEL, _OPERATORS = 0, 1, 3
_ALIGNMENT = 64
"""A multiple of every alignment that the runtime needs. Alignment counts from the end of the file."""

_Constraint = tuple[bytes, list[tuple[int, int]]]
"""A type's name, and the arguments that have it: whether each is an output, and its index."""
_Operator = tuple[bytes, list[_Constraint]]


def copy_in_order(source: Path, output: Path) -> None:
    """Copy an `.ort` that the host's runtime has just written, sorting its table of type constraints by name."""
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        root = Table(data, encode.Get(packer.uoffset, data, 0))
        model, version = _child(root, _MODEL), _text(root, _VERSION)
        operators = sorted(map(_operator, _children(_child(root, _OPERATORS), 0)))
        vtable = model.Pos - model.Get(number_types.SOffsetTFlags, model.Pos)
        start = min(model.Pos, vtable)
        file.seek(start)
        with output.open("wb") as copy:
            copy.write(_head(version, operators, model.Pos - start, len(data) - start))
            shutil.copyfileobj(file, copy)


def _head(version: bytes, operators: Sequence[_Operator], model_offset: int, rest_bytes: int) -> bytes:
    builder = Builder()
    # Padding stands in for the rest of the file, which may take gigabytes. It keeps distances and alignment.
    padding = model_offset + _ALIGNMENT + (rest_bytes - model_offset) % _ALIGNMENT
    builder.Prep(_ALIGNMENT, 0)
    for _ in range(padding):
        builder.PrependByte(0)

    def table(fields: dict[int, int]) -> int:
        builder.StartObject(max(fields) + 1)
        for slot, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        return int(builder.EndObject())

    def vector(offsets: Sequence[int]) -> int:
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return int(builder.EndVector())

    def named(name: bytes, offsets: Sequence[int]) -> int:
        return table({0: builder.CreateSharedString(name), 1: vector(offsets)})

    def argument(kind: int, index: int) -> int:
        builder.StartObject(2)
        builder.PrependUint32Slot(1, index, 0)
        builder.PrependInt8Slot(0, kind, 0)
        return int(builder.EndObject())

    entries = [
        named(name, [named(kind, [argument(*pair) for pair in pairs]) for kind, pairs in constraints])
        for name, constraints in operators
    ]
    fields = {_OPERATORS: table({0: vector(entries)}), _VERSION: builder.CreateString(version)}
    builder.Finish(table({**fields, _MODEL: padding - model_offset}), _IDENTIFIER)
    return bytes(builder.Output()[:-padding])


def _operator(entry: Table) -> _Operator:
    return _text(entry, 0), sorted(
        (_text(constraint, 0), [_argument(item) for item in _children(constraint, 1)])
        for constraint in _children(entry, 1)
    )


def _argument(item: Table) -> tuple[int, int]:
    return item.GetSlot(_place(0), 0, number_types.Int8Flags), item.GetSlot(_place(1), 0, number_types.Uint32Flags)


def _place(slot: int) -> int:
    """Return the slot's offset in a vtable."""
    return 4 + 2 * slot


def _text(table: Table, slot: int) -> bytes:
    return bytes(table.String(table.Pos + table.Offset(_place(slot))))


def _child(table: Table, slot: int) -> Table:
    return Table(table.Bytes, table.Indirect(table.Pos + table.Offset(_place(slot))))


def _children(table: Table, slot: int) -> list[Table]:
    field = table.Offset(_place(slot))
    count = table.VectorLen(field) if field else 0
    return [Table(table.Bytes, table.Indirect(table.Vector(field) + 4 * index)) for index in range(count)]
