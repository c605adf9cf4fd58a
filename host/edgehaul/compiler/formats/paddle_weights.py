"""Verifies that a Paddle parameter file holds the weights that its program declares."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path

from edgehaul_core.errors import CorruptModelError, NotFoundError
from edgehaul_core.formats.binary.protobuf import Message
from edgehaul_core.formats.binary.source import BoundedReader, open_source

START_BYTES = 128
# A program opens with its first block, whose index is 0 and whose parent is -1.
PROGRAM_START = re.compile(rb"\x0a[\x80-\xff]{0,4}[\x00-\x7f]\x08\x00\x10\xff{9}\x01")
JSON_START = re.compile(rb'\s*\{.*"magic"\s*:\s*"pir"', re.DOTALL)
_DENSE_TENSOR = 7
_ITEM_BYTES = {0: 1, 1: 2, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 20: 1, 21: 1, 22: 2}


def require_whole(program: Path, parameters: Path | None) -> None:
    """Verify the parameter file. paddle2onnx silently converts a truncated one, or another model's."""
    with open_source(program) as source:
        declared = _declared_weights(source)
    if parameters is None:
        if declared:
            raise NotFoundError(
                f"{program} has {len(declared)} weights, and no parameter file is beside it",
                hint="Name the file with --params. A model with one file for each weight must be saved combined.",
            )
        return
    with open_source(parameters) as source:
        stored = list(_stored_shapes(source))
    hint = "Give the whole parameter file that was saved with this program."
    if len(stored) != len(declared):
        raise CorruptModelError(
            f"{parameters} holds {len(stored)} weights, and {program.name} has {len(declared)}", hint=hint
        )
    # The file has no names: its tensors are in the order of the sorted names.
    for (name, shape), found in zip(sorted(declared.items()), stored, strict=True):
        # The declared shapes of scalars and scales are unreliable.
        if len(shape) > 1 and -1 not in shape and math.prod(shape) != math.prod(found):
            raise CorruptModelError(f"{name!r} is {found} in {parameters}, and {shape} in {program.name}", hint=hint)


def _declared_weights(source: BoundedReader) -> dict[str, list[int]]:
    start = source.read(0, min(source.size_bytes, START_BYTES))
    if JSON_START.match(start):
        return _weights_in_json(source)
    if not PROGRAM_START.match(start):
        raise source.corrupt("is not a Paddle inference program")
    weights = {}
    for _, block in Message(source, [(0, source.size_bytes)]).each(1):
        for _, variable in block.each(3):
            fields = variable.pick(1, 2, 3)
            if not fields.integer(3):
                continue
            kind = fields.message(2).pick(1, 3)
            if kind.integer(1) == _DENSE_TENSOR:
                weights[fields.text(1)] = kind.message(3).pick(1).message(1).pick(2).dimensions(2)
    return weights


def _weights_in_json(source: BoundedReader) -> dict[str, list[int]]:
    """A weight is an operator named `p` in the first block. Its last attribute is its name."""
    try:
        operators = json.loads(source.read(0, source.size_bytes))["program"]["regions"][0]["blocks"][0]["ops"]
        weights = (operator for operator in operators if operator["#"] == "p")
        return {str(each["A"][-1]): [int(size) for size in each["O"]["TT"]["D"][1]] for each in weights}
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise source.corrupt("is a damaged or truncated Paddle program") from error


def _stored_shapes(source: BoundedReader) -> Iterator[list[int]]:
    """Yield the shapes. A tensor is stored as: version, level count, version, description size, description, data."""
    offset = 0
    while offset < source.size_bytes:
        head = source.read(offset, 20)
        size_bytes, start = int.from_bytes(head[16:], "little"), offset + 20
        if any(head[:16]) or not 0 < size_bytes < 1024:
            raise source.corrupt(f"is damaged, or is not a Paddle parameter file: no weight starts at byte {offset}")
        description = Message(source, [(start, start + size_bytes)]).pick(1, 2)
        item_bytes, shape = _ITEM_BYTES.get(description.integer(1)), description.dimensions(2)
        if item_bytes is None or min(shape, default=0) < 0:
            raise source.corrupt(f"is damaged: the weight at byte {offset} has no usable type or shape")
        offset = start + size_bytes + item_bytes * math.prod(shape)
        if offset > source.size_bytes:
            raise source.corrupt(f"is truncated: it holds {source.size_bytes} bytes, and needs at least {offset}")
        yield shape
