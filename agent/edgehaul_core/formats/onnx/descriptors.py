"""ONNX's element types, and the descriptors of a graph's inputs and outputs."""

from __future__ import annotations

from typing import NamedTuple, Optional

from edgehaul_core.formats.binary.protobuf import MAX_RANK, Message
from edgehaul_core.tensors import STRING, Dimension, TensorSpec

MAX_NESTING = 32


class ElementType(NamedTuple):
    """`bits` is 0 where elements have no fixed size."""

    name: str
    bits: int


_ELEMENT_TYPES = {
    0: ("undefined", 0),
    1: ("float32", 32),
    2: ("uint8", 8),
    3: ("int8", 8),
    4: ("uint16", 16),
    5: ("int16", 16),
    6: ("int32", 32),
    7: ("int64", 64),
    8: (STRING, 0),
    9: ("bool", 8),
    10: ("float16", 16),
    11: ("float64", 64),
    12: ("uint32", 32),
    13: ("uint64", 64),
    14: ("complex64", 64),
    15: ("complex128", 128),
    16: ("bfloat16", 16),
    17: ("float8_e4m3fn", 8),
    18: ("float8_e4m3fnuz", 8),
    19: ("float8_e5m2", 8),
    20: ("float8_e5m2fnuz", 8),
    21: ("uint4", 4),
    22: ("int4", 4),
    23: ("float4_e2m1fn", 4),
    24: ("float8_e8m0fnu", 8),
    25: ("uint2", 2),
    26: ("int2", 2),
    27: ("float6_e2m3fn", 6),
    28: ("float6_e3m2fn", 6),
}

# Field numbers of ValueInfoProto, of TypeProto, and of the messages inside a TypeProto.
_VALUE_NAME, _VALUE_TYPE = 1, 2
_TENSOR, _SEQUENCE, _MAP, _OPAQUE, _SPARSE, _OPTIONAL = 1, 4, 5, 7, 8, 9
_ELEMENT, _SHAPE = 1, 2
_MAP_KEY, _MAP_VALUE = 1, 2
_SHAPE_DIM = 1
_DIM_VALUE, _DIM_PARAM = 1, 2


def element_type(number: int) -> ElementType:
    return ElementType(*_ELEMENT_TYPES.get(number, (f"unknown({number})", 0)))


def read_value(value_info: Message) -> TensorSpec:
    """Describe a ValueInfoProto. What is not a plain tensor gets a descriptive dtype, and only tensors a shape."""
    fields = value_info.pick(_VALUE_NAME, _VALUE_TYPE)
    kind = fields.message(_VALUE_TYPE)
    outer = kind.pick(_OPTIONAL)
    held = outer.message(_OPTIONAL).pick(_ELEMENT).message(_ELEMENT) if outer.has(_OPTIONAL) else kind
    tensor = held.pick(_TENSOR).message(_TENSOR).pick(_SHAPE)
    shape = _shape(tensor.message(_SHAPE)) if tensor.has(_SHAPE) else None
    return TensorSpec(fields.text(_VALUE_NAME), _type_name(kind, depth=0), shape)


def _type_name(kind: Message, depth: int) -> str:
    if depth > MAX_NESTING:
        raise kind.source.over_limit(MAX_NESTING, "levels of nested types")
    fields = kind.pick(_TENSOR, _SEQUENCE, _MAP, _OPAQUE, _SPARSE, _OPTIONAL)
    for number, template in ((_TENSOR, "{}"), (_SPARSE, "sparse<{}>")):
        if fields.has(number):
            return template.format(element_type(fields.message(number).pick(_ELEMENT).integer(_ELEMENT)).name)
    for number, word in ((_SEQUENCE, "sequence"), (_OPTIONAL, "optional")):
        if fields.has(number):
            return f"{word}<{_type_name(fields.message(number).pick(_ELEMENT).message(_ELEMENT), depth + 1)}>"
    if fields.has(_MAP):
        pair = fields.message(_MAP).pick(_MAP_KEY, _MAP_VALUE)
        key = element_type(pair.integer(_MAP_KEY)).name
        return f"map<{key},{_type_name(pair.message(_MAP_VALUE), depth + 1)}>"
    return "opaque" if fields.has(_OPAQUE) else "undefined"


def _shape(shape: Message) -> Optional[tuple[Dimension, ...]]:
    dimensions = shape.pick(_SHAPE_DIM).messages(_SHAPE_DIM)
    if len(dimensions) > MAX_RANK:
        raise shape.source.over_limit(MAX_RANK, "dimensions in one shape")
    return tuple(map(_dimension, dimensions))


def _dimension(dimension: Message) -> Dimension:
    fields = dimension.pick(_DIM_VALUE, _DIM_PARAM)
    # Some exporters write -1 for a free dimension.
    if fields.has(_DIM_VALUE) and fields.integer(_DIM_VALUE) >= 0:
        return fields.integer(_DIM_VALUE)
    return fields.text(_DIM_PARAM) or None
