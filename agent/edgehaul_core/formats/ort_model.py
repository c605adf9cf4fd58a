"""The header of a model in ONNX Runtime's flat format, `.ort`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Optional

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats.binary.flatbuffer import Table, root_table
from edgehaul_core.formats.binary.protobuf import MAX_ITEMS, MAX_RANK
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.model import Facts, Weight
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN, qualified
from edgehaul_core.formats.onnx.descriptors import MAX_NESTING, element_type
from edgehaul_core.formats.onnx.graph_header import GraphHeader
from edgehaul_core.tensors import Dimension, TensorSpec

if TYPE_CHECKING:
    from edgehaul_core.messages import Capabilities

# Slots, by table.
_FORMAT_VERSION, _MODEL = 0, 1
_IR_VERSION, _OPSETS, _PRODUCER, _PRODUCER_VERSION, _GRAPH = 0, 1, 2, 3, 7
_OPSET_DOMAIN, _OPSET_VERSION = 0, 1
_WEIGHTS, _VALUES, _NODES, _INPUTS, _OUTPUTS, _SPARSE_WEIGHTS = 0, 1, 2, 5, 6, 7
_NODE_DOMAIN, _NODE_OP_TYPE, _NODE_ATTRIBUTES = 2, 5, 10
_ATTRIBUTE_TENSOR, _ATTRIBUTE_GRAPH = 6, 7
_TENSOR_NAME, _TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_DATA = 0, 2, 3, 4
_SPARSE_VALUES, _SPARSE_INDICES = 0, 1
_VALUE_NAME, _VALUE_TYPE = 0, 2
_TYPE_KIND, _TYPE_BODY = 1, 2
_ELEMENT, _SHAPE, _MAP_KEY, _MAP_VALUE = 0, 1, 0, 1
_SHAPE_DIMENSIONS, _DIMENSION_BODY = 0, 0
_DIMENSION_KIND, _DIMENSION_SIZE, _DIMENSION_NAME = 0, 1, 2

_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
_FIXED = 1
# The first releases of the format wrote the runtime's own version in its place.
_FIRST_FORMAT = re.compile(r"1\.\d+\.\d+")


@dataclass(frozen=True)
class OrtHeader(GraphHeader):
    """An `.ort` model. The file holds no name, and does not say which runtime wrote it.

    `operators` and `weight_bytes` also cover subgraphs. The runtime stores an opset for every domain that it
    knows; `opsets` keeps those that a node uses.
    """

    format_version: int
    ir_version: int
    opsets: dict[str, int]
    producer: str
    node_count: int
    operators: tuple[str, ...]
    weight_bytes: int

    def require_fit(self, capabilities: Capabilities) -> None:
        """The runtime does not look at an `.ort`'s IR version."""
        limit = capabilities.max_ort_format_version
        if limit is not None and self.format_version > limit:
            raise UnsupportedModelError(
                f"the .ort has format version {self.format_version}, "
                f"and the device's {capabilities.runtime} reads at most {limit}",
                hint="Push the ONNX model that it was made from, or upgrade the device's runtime.",
            )
        super().require_fit(capabilities)

    def wrong_backend_hint(self) -> str:
        return "Push it with --backend cpu."

    def computes_in_float16(self) -> Optional[bool]:
        """Its casts may well be to float16."""
        return self._has_float16_tensors() or "Cast" in self.operators

    def facts(self) -> Facts:
        yield "format version", self.format_version
        yield from super().facts()


def ort_weights(source: BoundedReader) -> list[Weight]:
    """Those of the main graph."""
    return [
        Weight(
            tensor.text(_TENSOR_NAME),
            element_type(tensor.integer(_TENSOR_TYPE, "i")).name,
            tensor.integers(_TENSOR_SHAPE, "q")[:MAX_RANK],
            *tensor.byte_range(_TENSOR_DATA),
        )
        for tensor in root_table(source).table(_MODEL).table(_GRAPH).tables(_WEIGHTS)
    ]


def read_ort(source: BoundedReader) -> OrtHeader:
    session = root_table(source)
    format_version = _format_version(session)
    model = session.table(_MODEL)
    if not model.has(_GRAPH):
        raise source.corrupt("is damaged: it holds no graph")
    graph, contents = model.table(_GRAPH), _Contents()
    contents.add_graph(graph, depth=0)
    inputs = [name for name in graph.texts(_INPUTS) if name not in contents.weights]
    outputs = graph.texts(_OUTPUTS)
    specs = _specs(graph, {*inputs, *outputs})
    return OrtHeader(
        format="ort",
        name="",
        size_bytes=source.size_bytes,
        inputs=tuple(specs[name] for name in inputs),
        outputs=tuple(specs[name] for name in outputs),
        format_version=format_version,
        ir_version=model.integer(_IR_VERSION, "q"),
        opsets=_opsets(model, contents.domains or {DEFAULT_DOMAIN}),
        producer=f"{model.label(_PRODUCER)} {model.label(_PRODUCER_VERSION)}".strip(),
        node_count=contents.node_count,
        operators=tuple(sorted(contents.operators)),
        weight_bytes=contents.weight_bytes,
    )


class _Contents:
    """Totals over the graphs added so far. `node_count` and `weights` cover the main graph alone."""

    def __init__(self) -> None:
        self.node_count = 0
        self.weight_bytes = 0
        self.weights: set[str] = set()
        self.operators: set[str] = set()
        self.domains: set[str] = set()

    def add_graph(self, graph: Table, depth: int) -> None:
        if depth > MAX_NESTING:
            raise graph.source.over_limit(MAX_NESTING, "levels of nested graphs")
        for tensor in graph.tables(_WEIGHTS):
            self._add_weight(tensor, depth)
        for sparse in graph.tables(_SPARSE_WEIGHTS):
            self._add_weight(sparse.table(_SPARSE_VALUES), depth)
            self.weight_bytes += sparse.table(_SPARSE_INDICES).byte_count(_TENSOR_DATA)
        for node in graph.tables(_NODES):
            self._add_node(node, depth)

    def _add_weight(self, tensor: Table, depth: int) -> None:
        self.weight_bytes += tensor.byte_count(_TENSOR_DATA)
        if depth == 0:
            self.weights.add(tensor.text(_TENSOR_NAME))

    def _add_node(self, node: Table, depth: int) -> None:
        self.node_count += depth == 0
        domain = node.label(_NODE_DOMAIN) or DEFAULT_DOMAIN
        self.domains.add(domain)
        self.operators.add(qualified(domain, node.label(_NODE_OP_TYPE)))
        if len(self.operators) > MAX_ITEMS:
            raise node.source.over_limit(MAX_ITEMS, "kinds of operator")
        for attribute in node.tables(_NODE_ATTRIBUTES):
            if attribute.has(_ATTRIBUTE_TENSOR):
                self.weight_bytes += attribute.table(_ATTRIBUTE_TENSOR).byte_count(_TENSOR_DATA)
            if attribute.has(_ATTRIBUTE_GRAPH):
                self.add_graph(attribute.table(_ATTRIBUTE_GRAPH), depth + 1)


def _format_version(session: Table) -> int:
    stated = session.text(_FORMAT_VERSION)
    if _FIRST_FORMAT.fullmatch(stated):
        return 1
    if not re.fullmatch(r"[0-9]{1,6}", stated):
        raise session.source.corrupt(f"is damaged: its format version is {stated[:24]!r}")
    return int(stated)


def _opsets(model: Table, domains: set[str]) -> dict[str, int]:
    stored = ((opset.label(_OPSET_DOMAIN) or DEFAULT_DOMAIN, opset) for opset in model.tables(_OPSETS))
    used = {domain: opset.integer(_OPSET_VERSION, "q") for domain, opset in stored if domain in domains}
    return dict(sorted(used.items()))


def _specs(graph: Table, names: set[str]) -> dict[str, TensorSpec]:
    specs = {}
    for value in graph.tables(_VALUES):
        name = value.text(_VALUE_NAME)
        if name in names:
            kind = value.table(_VALUE_TYPE)
            specs[name] = TensorSpec(name, _type_name(kind, depth=0), _shape(kind))
    if missing := names - specs.keys():
        raise graph.source.corrupt(f"is damaged: it does not describe its input or output {min(missing)!r}")
    return specs


def _type_name(kind: Table, depth: int) -> str:
    if depth > MAX_NESTING:
        raise kind.source.over_limit(MAX_NESTING, "levels of nested types")
    which, body = kind.integer(_TYPE_KIND, "B"), kind.table(_TYPE_BODY)
    if which == _TENSOR:
        return element_type(body.integer(_ELEMENT, "i")).name
    if which == _SEQUENCE:
        return f"sequence<{_type_name(body.table(_ELEMENT), depth + 1)}>"
    if which == _MAP:
        key = element_type(body.integer(_MAP_KEY, "i")).name
        return f"map<{key},{_type_name(body.table(_MAP_VALUE), depth + 1)}>"
    return "undefined"


def _shape(kind: Table) -> Optional[tuple[Dimension, ...]]:
    tensor = kind.table(_TYPE_BODY)
    if kind.integer(_TYPE_KIND, "B") != _TENSOR or not tensor.has(_SHAPE):
        return None
    dimensions = list(islice(tensor.table(_SHAPE).tables(_SHAPE_DIMENSIONS), MAX_RANK + 1))
    if len(dimensions) > MAX_RANK:
        raise kind.source.over_limit(MAX_RANK, "dimensions in one shape")
    return tuple(_dimension(dimension.table(_DIMENSION_BODY)) for dimension in dimensions)


def _dimension(body: Table) -> Dimension:
    size = body.integer(_DIMENSION_SIZE, "q")
    if body.integer(_DIMENSION_KIND, "b") == _FIXED and size >= 0:
        return size
    return body.text(_DIMENSION_NAME) or None
