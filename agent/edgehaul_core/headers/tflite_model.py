"""The header of a LiteRT (TensorFlow Lite) model, `.tflite`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Optional

from edgehaul_core.headers.model import ModelHeader, Weight
from edgehaul_core.headers.reading.flatbuffer import Table, root_table
from edgehaul_core.headers.reading.protobuf import MAX_ITEMS, MAX_RANK
from edgehaul_core.headers.reading.source import Source
from edgehaul_core.tensors import STRING, TensorSpec

# Slots, by table.
_VERSION, _OPERATOR_CODES, _GRAPHS, _DESCRIPTION, _BUFFERS = 0, 1, 2, 3, 4
_TENSORS, _INPUTS, _OUTPUTS, _NODES, _GRAPH_NAME = 0, 1, 2, 3, 4
_SHAPE, _TYPE, _BUFFER, _TENSOR_NAME, _QUANTIZATION, _SHAPE_SIGNATURE = 0, 1, 2, 3, 4, 7
_SCALES, _ZERO_POINTS, _DETAILS, _AXIS = 2, 3, 5, 6
_CUSTOM_CODE, _NODE_CODE = 1, 0
_BUFFER_DATA, _BUFFER_OFFSET, _BUFFER_SIZE = 0, 1, 2

_TYPES = (
    *("float32", "float16", "int32", "uint8", "int64", STRING, "bool", "int16", "complex64", "int8", "float64"),
    *("complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4", "bfloat16", "int2", "uint4"),
)


@dataclass(frozen=True)
class Quantization:
    """A tensor's integer `q` stands for `scale * (q - zero_point)`. Several scales run along `axis`."""

    name: str
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: Optional[int] = None


@dataclass(frozen=True)
class TfliteHeader(ModelHeader):
    """A `.tflite` model. Inputs, outputs and `node_count` are those of its first graph.

    `quantized` also holds for a hybrid model, of which only the weights are. `quantization` covers inputs and outputs.
    """

    format_version: int
    producer: str
    graph_count: int
    node_count: int
    custom_operators: tuple[str, ...]
    weight_bytes: int
    quantized: bool
    quantization: tuple[Quantization, ...]


def read_tflite(source: Source) -> TfliteHeader:
    model = root_table(source)
    graphs = _listed(model, _GRAPHS, "graphs")
    if not graphs:
        raise source.corrupt("is damaged: it holds no graph")
    main = graphs[0]
    codes = [code.label(_CUSTOM_CODE) for code in _listed(model, _OPERATOR_CODES, "kinds of operator")]
    used = {node.integer(_NODE_CODE, "I") for graph in graphs for node in graph.tables(_NODES)}
    if max(used, default=-1) >= len(codes):
        raise source.corrupt(f"is damaged: a node is of kind {max(used)}, and it lists {len(codes)} kinds")
    inputs, outputs = _named(main, _INPUTS, "input"), _named(main, _OUTPUTS, "output")
    return TfliteHeader(
        format="tflite",
        name=main.label(_GRAPH_NAME),
        size_bytes=source.size_bytes,
        inputs=tuple(_spec(*entry) for entry in inputs.items()),
        outputs=tuple(_spec(*entry) for entry in outputs.items()),
        format_version=model.integer(_VERSION, "I"),
        producer=model.label(_DESCRIPTION),
        graph_count=len(graphs),
        node_count=sum(1 for _ in main.tables(_NODES)),
        custom_operators=tuple(sorted({codes[index] for index in used} - {""})),
        weight_bytes=sum(_buffer_range(buffer)[1] for buffer in model.tables(_BUFFERS)),
        quantized=any(_is_quantized(tensor) for graph in graphs for tensor in graph.tables(_TENSORS)),
        quantization=tuple(_quantization({**inputs, **outputs})),
    )


def tflite_weights(source: Source) -> Iterator[Weight]:
    model = root_table(source)
    ranges = dict(enumerate(map(_buffer_range, _listed(model, _BUFFERS, "buffers"))))
    for graph in model.tables(_GRAPHS):
        for tensor in graph.tables(_TENSORS):
            offset, size_bytes = ranges.pop(tensor.integer(_BUFFER, "I"), (0, 0))
            if size_bytes:
                shape = tensor.integers(_SHAPE, "i")[:MAX_RANK]
                yield Weight(tensor.text(_TENSOR_NAME), _dtype(tensor), shape, offset, size_bytes)


def _listed(table: Table, slot: int, what: str) -> list[Table]:
    found = list(islice(table.tables(slot), MAX_ITEMS + 1))
    if len(found) > MAX_ITEMS:
        raise table.source.over_limit(MAX_ITEMS, what)
    return found


def _named(graph: Table, slot: int, side: str) -> dict[str, Table]:
    """The format goes by position, so a name may be empty or come twice. Such a one gets its position."""
    indices = graph.integers(slot, "i")
    wanted = set(indices)
    tensors = {index: tensor for index, tensor in enumerate(graph.tables(_TENSORS)) if index in wanted}
    named: dict[str, Table] = {}
    for position, index in enumerate(indices):
        if index not in tensors:
            raise graph.source.corrupt(f"is damaged: its {side} {position} is tensor {index}, which it does not hold")
        name = tensors[index].text(_TENSOR_NAME) or f"{side}_{position}"
        while name in named:
            name += f"_{position}"
        named[name] = tensors[index]
    return named


def _dtype(tensor: Table) -> str:
    code = tensor.integer(_TYPE, "B")
    return _TYPES[code] if code < len(_TYPES) else f"type {code}"


def _spec(name: str, tensor: Table) -> TensorSpec:
    # The plain shape has 1 wherever the signature has -1.
    sizes = tensor.integers(_SHAPE_SIGNATURE, "i") or tensor.integers(_SHAPE, "i")
    if len(sizes) > MAX_RANK:
        raise tensor.source.over_limit(MAX_RANK, "dimensions in one shape")
    return TensorSpec(name, _dtype(tensor), tuple(size if size >= 0 else None for size in sizes))


def _is_quantized(tensor: Table) -> bool:
    if "int" not in _dtype(tensor):
        return False
    parameters = tensor.table(_QUANTIZATION)
    return bool(parameters.byte_count(_SCALES)) or parameters.has(_DETAILS)


def _quantization(tensors: dict[str, Table]) -> Iterator[Quantization]:
    for name, tensor in tensors.items():
        parameters = tensor.table(_QUANTIZATION)
        if not (_is_quantized(tensor) and (scales := parameters.floats(_SCALES))):
            continue
        if not all(map(math.isfinite, scales)):
            raise tensor.source.corrupt(f"is damaged: a scale of {name!r} is not finite")
        axis = parameters.integer(_AXIS, "i") if len(scales) > 1 else None
        yield Quantization(name, scales, parameters.integers(_ZERO_POINTS, "q") or (0,), axis)


def _buffer_range(buffer: Table) -> tuple[int, int]:
    # A model of over 2 GB keeps its weights behind the FlatBuffer. An offset of 1 is the writer's placeholder.
    offset, size_bytes = buffer.integer(_BUFFER_OFFSET, "Q"), buffer.integer(_BUFFER_SIZE, "Q")
    if offset <= 1:
        return buffer.byte_range(_BUFFER_DATA)
    if offset + size_bytes > buffer.source.size_bytes:
        raise buffer.source.corrupt(
            f"is truncated: it holds {buffer.source.size_bytes} bytes, and its weights reach byte {offset + size_bytes}"
        )
    return offset, size_bytes
