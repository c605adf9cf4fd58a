"""The header of a LiteRT (TensorFlow Lite) model, `.tflite`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Optional

from edgehaul_core.files import format_size
from edgehaul_core.formats.binary.flatbuffer import Table, root_table
from edgehaul_core.formats.binary.protobuf import MAX_ITEMS, MAX_RANK
from edgehaul_core.formats.binary.source import BoundedReader, open_source
from edgehaul_core.formats.model import Facts, ModelHeader, Tables, Weight, abridged
from edgehaul_core.tensors import STRING, TensorSpec

# Slots, by table.
_VERSION, _OPERATOR_CODES, _GRAPHS, _DESCRIPTION, _BUFFERS = 0, 1, 2, 3, 4
_TENSORS, _INPUTS, _OUTPUTS, _NODES, _GRAPH_NAME = 0, 1, 2, 3, 4
_SHAPE, _TYPE, _BUFFER, _TENSOR_NAME, _QUANTIZATION, _SHAPE_SIGNATURE = 0, 1, 2, 3, 4, 7
_SCALES, _ZERO_POINTS, _DETAILS, _AXIS = 2, 3, 5, 6
_HAS_RANK = 8
_CUSTOM_CODE, _BUILTIN_CODE = 1, 3
_NODE_CODE, _NODE_OUTPUTS, _CUSTOM_OPTIONS = 0, 2, 5
_SIGNATURES, _SIGNATURE_INPUTS, _SIGNATURE_OUTPUTS, _SIGNATURE_KEY, _SIGNATURE_GRAPH = 7, 0, 1, 2, 4
_MAP_NAME, _MAP_TENSOR = 0, 1
_BUFFER_DATA, _BUFFER_OFFSET, _BUFFER_SIZE = 0, 1, 2

DEFAULT_SIGNATURE = "serving_default"
_DETECTION_OPERATOR = "TFLite_Detection_PostProcess"
_STATEFUL_CODES = frozenset([144, 146, 148, 149])
"""ASSIGN_VARIABLE, and the three that draw random numbers."""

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
    """A `.tflite` model. Inputs, outputs and `node_count` are those of the graph that serves.

    That is the graph of the signature `serving_default`, or else the first. `signature` is the one that names its
    inputs and outputs, if any; `signatures` lists all. `tensor_names` has the tensors' own names, if they differ: first
    the inputs', then the outputs'. A `stateful` model keeps variables between runs, or draws random numbers.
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
    signature: Optional[str] = None
    signatures: tuple[str, ...] = ()
    tensor_names: tuple[str, ...] = ()
    stateful: bool = False

    def wrong_backend_hint(self) -> str:
        return "Push it with --backend litert."

    def host_backend(self) -> Optional[str]:
        return "litert"

    def named_operators(self) -> tuple[str, ...]:
        return self.custom_operators

    def keeps_state(self) -> bool:
        return self.stateful

    def is_quantized(self) -> bool:
        return self.quantized

    def output_zero_points(self) -> Optional[dict[str, int]]:
        outputs = {spec.name for spec in self.outputs}
        uniform = (entry for entry in self.quantization if len(set(entry.zero_points)) == 1)
        return {entry.name: entry.zero_points[0] for entry in uniform if entry.name in outputs}

    def quantization_steps(self) -> dict[str, tuple[float, int]]:
        uniform = (entry for entry in self.quantization if entry.axis is None and entry.scales[0] > 0)
        return {entry.name: (entry.scales[0], entry.zero_points[0]) for entry in uniform}

    def detection_outputs(self, path: Path) -> tuple[str, ...]:
        with open_source(path) as source:
            graph = read_graphs(source)[0]
        names = {port.index: port.spec.name for port in graph.outputs}
        whole = (node for node in graph.detections if names.keys() >= set(node.outputs))
        return next((tuple(names[index] for index in node.outputs) for node in whole), ())

    def computes_in_float16(self) -> Optional[bool]:
        return self._has_float16_tensors()

    def under_other_names(self) -> Optional[ModelHeader]:
        """With the tensors' own names in place of the signature's."""
        if not self.tensor_names:
            return None
        specs = (*self.inputs, *self.outputs)
        renamed = [replace(spec, name=name) for spec, name in zip(specs, self.tensor_names)]
        names = {spec.name: name for spec, name in zip(specs, self.tensor_names)}
        return replace(
            self,
            inputs=tuple(renamed[: len(self.inputs)]),
            outputs=tuple(renamed[len(self.inputs) :]),
            quantization=tuple(replace(entry, name=names[entry.name]) for entry in self.quantization),
        )

    def facts(self) -> Facts:
        yield "format version", self.format_version
        yield "producer", self.producer
        yield "graphs", self.graph_count if self.graph_count > 1 else None
        yield "signature", self.signature
        yield "other signatures", abridged([name for name in self.signatures if name != self.signature])
        yield "keeps state", "yes" if self.stateful else None
        yield "nodes", self.node_count
        yield "weights", format_size(self.weight_bytes)
        yield "quantized", "yes" if self.quantized else "no"
        yield "custom operators", abridged(self.custom_operators)

    def tables(self) -> Tables:
        rows = [
            (q.name, abridged([f"{x:.9g}" for x in q.scales]), abridged([*map(str, q.zero_points)]), q.axis)
            for q in self.quantization
        ]
        yield ("QUANTIZED", "SCALE", "ZERO POINT", "AXIS"), rows


@dataclass(frozen=True)
class Port:
    """An input or output of a graph: its tensor's index and own name, and its descriptor."""

    index: int
    tensor_name: str
    spec: TensorSpec
    signature_name: Optional[str]


@dataclass(frozen=True)
class DetectionNode:
    """A node that writes boxes, classes, scores and their count to these tensors. `options` is a FlexBuffer."""

    outputs: tuple[int, ...]
    options: bytes


@dataclass(frozen=True)
class TfliteGraph:
    """What it takes to run one graph. Only the first can run without a `signature`."""

    index: int
    signature: Optional[str]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    detections: tuple[DetectionNode, ...]


def read_tflite(source: BoundedReader) -> TfliteHeader:
    model = root_table(source)
    graphs, kinds = _graphs(model), _listed(model, _OPERATOR_CODES, "kinds of operator")
    used = {node.integer(_NODE_CODE, "I") for graph in graphs for node in graph.tables(_NODES)}
    if max(used, default=-1) >= len(kinds):
        raise source.corrupt(f"is damaged: a node is of kind {max(used)}, and it lists {len(kinds)} kinds")
    served = read_graphs(source)[0]
    main, ports = graphs[served.index], (*served.inputs, *served.outputs)
    tensors = _tensors(main, {port.index for port in ports})
    tensor_names = tuple(port.tensor_name for port in ports)
    return TfliteHeader(
        format="tflite",
        name=main.label(_GRAPH_NAME),
        size_bytes=source.size_bytes,
        inputs=tuple(port.spec for port in served.inputs),
        outputs=tuple(port.spec for port in served.outputs),
        format_version=model.integer(_VERSION, "I"),
        producer=model.label(_DESCRIPTION),
        graph_count=len(graphs),
        node_count=sum(1 for _ in main.tables(_NODES)),
        custom_operators=tuple(sorted({kinds[index].label(_CUSTOM_CODE) for index in used} - {""})),
        weight_bytes=sum(_buffer_range(buffer)[1] for buffer in model.tables(_BUFFERS)),
        quantized=any(_is_quantized(tensor) for graph in graphs for tensor in graph.tables(_TENSORS)),
        quantization=tuple(_quantization({port.spec.name: tensors[port.index] for port in ports})),
        signature=served.signature,
        signatures=tuple(entry.label(_SIGNATURE_KEY) for entry in _listed(model, _SIGNATURES, "signatures")),
        tensor_names=tensor_names if tensor_names != tuple(port.spec.name for port in ports) else (),
        stateful=any(kinds[index].integer(_BUILTIN_CODE, "i") in _STATEFUL_CODES for index in used),
    )


def read_graphs(source: BoundedReader) -> list[TfliteGraph]:
    """The graph that serves, and then the first graph if that is another."""
    model = root_table(source)
    graphs, signatures = _graphs(model), _listed(model, _SIGNATURES, "signatures")
    custom = [kind.label(_CUSTOM_CODE) for kind in _listed(model, _OPERATOR_CODES, "kinds of operator")]
    default = [entry for entry in signatures if entry.text(_SIGNATURE_KEY) == DEFAULT_SIGNATURE]
    first = [entry for entry in signatures if entry.integer(_SIGNATURE_GRAPH, "I") == 0]
    signature = next(iter(default or first), None)
    index = signature.integer(_SIGNATURE_GRAPH, "I") if signature else 0
    if index >= len(graphs):
        raise source.corrupt(f"is damaged: a signature is of graph {index}, and it holds {len(graphs)} graphs")
    served = _graph(graphs[index], index, signature, custom)
    return [served, _graph(graphs[0], 0, None, custom)] if index else [served]


def tflite_weights(source: BoundedReader) -> Iterator[Weight]:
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


def _graphs(model: Table) -> list[Table]:
    graphs = _listed(model, _GRAPHS, "graphs")
    if not graphs:
        raise model.source.corrupt("is damaged: it holds no graph")
    return graphs


def _tensors(graph: Table, wanted: set[int]) -> dict[int, Table]:
    return {index: tensor for index, tensor in enumerate(graph.tables(_TENSORS)) if index in wanted}


def _graph(graph: Table, index: int, signature: Optional[Table], custom: list[str]) -> TfliteGraph:
    kinds = {number for number, name in enumerate(custom) if name == _DETECTION_OPERATOR}
    detections = tuple(
        DetectionNode(node.integers(_NODE_OUTPUTS, "i"), node.data(_CUSTOM_OPTIONS))
        for node in (graph.tables(_NODES) if kinds else ())
        if node.integer(_NODE_CODE, "I") in kinds
    )
    inputs = _ports(graph, _INPUTS, "input", _mapped(signature, _SIGNATURE_INPUTS), sized_on_load=False)
    outputs = _ports(graph, _OUTPUTS, "output", _mapped(signature, _SIGNATURE_OUTPUTS), sized_on_load=any(custom))
    return TfliteGraph(index, signature.text(_SIGNATURE_KEY) if signature else None, inputs, outputs, detections)


def _mapped(signature: Optional[Table], slot: int) -> dict[int, list[str]]:
    """The signature's names for each tensor. It may give one tensor as two outputs."""
    names: dict[int, list[str]] = {}
    for entry in _listed(signature, slot, "tensors in one signature") if signature else ():
        names.setdefault(entry.integer(_MAP_TENSOR, "I"), []).append(entry.text(_MAP_NAME))
    return names


def _ports(graph: Table, slot: int, side: str, mapped: dict[int, list[str]], sized_on_load: bool) -> tuple[Port, ...]:
    """The format goes by position, so a name may be empty or come twice. Such a one gets its position."""
    indices = graph.integers(slot, "i")
    tensors, ports = _tensors(graph, set(indices)), []
    taken: tuple[set[str], set[str]] = (set(), set())

    def unique(name: str, others: set[str], position: int) -> str:
        while name in others:
            name += f"_{position}"
        others.add(name)
        return name

    for position, index in enumerate(indices):
        if index not in tensors:
            raise graph.source.corrupt(f"is damaged: its {side} {position} is tensor {index}, which it does not hold")
        own = unique(tensors[index].text(_TENSOR_NAME) or f"{side}_{position}", taken[0], position)
        names = mapped.get(index, [])
        given = (names.pop(0) if len(names) > 1 else names[0]) if names else None
        spec = _spec(unique(given or own, taken[1], position), tensors[index])
        # A custom operator gives its results their shape as the model loads, and the file leaves it out.
        unknown = sized_on_load and not spec.shape and not tensors[index].integer(_HAS_RANK, "B")
        ports.append(Port(index, own, replace(spec, shape=None) if unknown else spec, given))
    return tuple(ports)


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
