"""The graph inside an `.om` file: its operators and their tensor descriptors."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Sequence
from typing import Optional

from edgehaul_core.formats.binary.protobuf import MAX_ITEMS, Message
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.om.attributes import Attributes, Codebook
from edgehaul_core.formats.om.container import Partition
from edgehaul_core.tensors import STRING

# Field numbers, by message.
_MODEL_NAME, _MODEL_GRAPH, _MODEL_ATTRIBUTE = 1, 7, 11
_GRAPH_OP = 6
_OP_NAME, _OP_TYPE, _OP_ATTRIBUTE = 1, 2, 10
_OP_SOURCE_NAME, _OP_SOURCE_INDEX, _OP_INPUT, _OP_OUTPUT = 24, 25, 33, 34
_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_LAYOUT, _TENSOR_ATTRIBUTE, _TENSOR_SIZE = 2, 3, 4, 5, 10
_SHAPE_DIM = 1

# Name and bits. These are the graph's numbers; AscendCL numbers the same types differently.
_ELEMENT_TYPES = {
    0: ("undefined", 0),
    1: ("float32", 32),
    2: ("float16", 16),
    3: ("int8", 8),
    4: ("uint8", 8),
    5: ("int16", 16),
    6: ("uint16", 16),
    7: ("int32", 32),
    8: ("int64", 64),
    9: ("uint32", 32),
    10: ("uint64", 64),
    11: ("bool", 8),
    12: ("float64", 64),
    13: (STRING, 0),
    16: ("complex64", 64),
    17: ("complex128", 128),
    18: ("qint8", 8),
    19: ("qint16", 16),
    20: ("qint32", 32),
    21: ("quint8", 8),
    22: ("quint16", 16),
    27: ("bfloat16", 16),
    28: ("int4", 4),
    29: ("uint1", 1),
    30: ("int2", 2),
    31: ("uint2", 2),
    32: ("complex32", 32),
    33: ("hifloat8", 8),
    34: ("float8_e5m2", 8),
    35: ("float8_e4m3fn", 8),
    36: ("float8_e8m0fnu", 8),
}


class Descriptor:
    """A tensor as one operator sees it."""

    def __init__(self, message: Message, codebook: Optional[Codebook]) -> None:
        fields = message.pick(_TENSOR_TYPE, _TENSOR_SHAPE, _TENSOR_LAYOUT, _TENSOR_ATTRIBUTE, _TENSOR_SIZE)
        number = fields.integer(_TENSOR_TYPE)
        self.dtype, self._bits = _ELEMENT_TYPES.get(number, (f"unknown({number})", 0))
        self.dimensions = fields.message(_TENSOR_SHAPE).pick(_SHAPE_DIM).dimensions(_SHAPE_DIM)
        # A layout may carry a group count, as in FRACTAL_Z:144.
        self.layout = fields.label(_TENSOR_LAYOUT).partition(":")[0] or None
        self.stored_bytes = fields.integer(_TENSOR_SIZE)
        self.attributes = Attributes(message.source, fields.messages(_TENSOR_ATTRIBUTE), codebook)

    def bytes_for(self, dimensions: Sequence[int]) -> Optional[int]:
        """The size of a dense tensor of this type; None where a dimension or the element size is unknown."""
        if not self._bits or min(dimensions, default=0) < 0:
            return None
        return (math.prod(dimensions) * self._bits + 7) // 8


class Op:
    """One operator. `sources` holds the producer's name and output index for each input, where stored."""

    def __init__(self, message: Message, codebook: Optional[Codebook]) -> None:
        fields = message.pick(
            _OP_NAME, _OP_TYPE, _OP_ATTRIBUTE, _OP_SOURCE_NAME, _OP_SOURCE_INDEX, _OP_INPUT, _OP_OUTPUT
        )
        self.name = fields.text(_OP_NAME)
        self.type = fields.text(_OP_TYPE)
        self.attributes = Attributes(message.source, fields.messages(_OP_ATTRIBUTE), codebook)
        self.sources = list(zip(fields.texts(_OP_SOURCE_NAME), fields.integers(_OP_SOURCE_INDEX)))
        self.inputs = [Descriptor(item, codebook) for item in fields.messages(_OP_INPUT)]
        self.outputs = [Descriptor(item, codebook) for item in fields.messages(_OP_OUTPUT)]


class ModelDef:
    """The description of one model. Its first graph is the root; the others are the bodies of branches."""

    def __init__(self, source: BoundedReader, partition: Partition) -> None:
        span = (partition.offset_bytes, partition.offset_bytes + partition.size_bytes)
        fields = Message(source, [span]).pick(_MODEL_NAME, _MODEL_GRAPH, _MODEL_ATTRIBUTE)
        self.source = source
        self.name = fields.label(_MODEL_NAME)
        self.attributes = Attributes(source, fields.messages(_MODEL_ATTRIBUTE))
        self.compressed = self.attributes.integer("om_compress_version") == 1
        self._graphs = fields.messages(_MODEL_GRAPH)

    def root_op_count(self) -> int:
        return sum(1 for graph in self._graphs[:1] for _ in graph.each(_GRAPH_OP))

    def root_ops(self, types: Container[str]) -> list[Op]:
        """The root graph's operators of these types, in stored order."""
        codebook = Codebook(self.source, self.attributes) if self.compressed else None
        ops: list[Op] = []
        tensor_count = 0
        for message in _ops_of_type(self._graphs[:1], types):
            op = Op(message, codebook)
            tensor_count += max(1, len(op.inputs) + len(op.outputs))
            if tensor_count > MAX_ITEMS:
                raise self.source.over_limit(MAX_ITEMS, "input and output descriptors")
            ops.append(op)
        return ops

    def uses(self, op_type: str) -> bool:
        return any(True for _ in _ops_of_type(self._graphs, {op_type}))


def _ops_of_type(graphs: Sequence[Message], types: Container[str]) -> Iterator[Message]:
    for graph in graphs:
        for _, op in graph.each(_GRAPH_OP):
            if op.pick(_OP_TYPE).text(_OP_TYPE) in types:
                yield op
