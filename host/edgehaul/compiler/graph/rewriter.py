"""Rewriting graphs by local rules. A rule looks at one node and its neighbours, and edits through a `GraphRewriter`."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from edgehaul.compiler.graph.editor import GraphEditor
from edgehaul.compiler.graph.model import OnnxModel, size_bytes
from edgehaul.compiler.graph.result import UNCHANGED, PassResult, counted
from edgehaul.compiler.graph.shape_inference import Shape, ValueType, infer_types
from edgehaul.compiler.graph.traversal import (
    attribute_of,
    defined_names,
    input_at,
    is_standard,
    names_read,
    nested_graphs,
    remove_where,
    rename_reads,
    standard_opset,
    subgraphs,
)
from edgehaul.compiler.options import OLDEST_OPSET
from edgehaul_core.tensors import Array

MAX_REWRITTEN_BYTES = 500_000_000
"""Larger weights are not rewritten, since computing with a weight holds several copies of it in memory."""

Rule = Callable[["GraphRewriter", NodeProto], bool]
"""A rule returns whether it changed the graph."""


def rewrite(onnx_model: OnnxModel, verb: str, rules: Mapping[str, Rule]) -> PassResult:
    """Apply each operator's rule to its standard nodes, in order and in subgraphs too. `verb` starts the detail."""
    # Older operators broadcast by attributes, which no rule reads.
    if standard_opset(onnx_model.model) < OLDEST_OPSET:
        return UNCHANGED
    return counted(verb, Counter(GraphRewriter(onnx_model, onnx_model.model.graph).apply(rules)))


class GraphRewriter(GraphEditor):
    """An editor that indexes the producers and readers of one graph's values.

    Nodes are matched within that graph. Weights and types also come from the enclosing graphs.
    """

    FIRST_SUFFIX = 1

    def __init__(self, onnx_model: OnnxModel, graph: GraphProto, outer: Self | None = None) -> None:
        super().__init__(onnx_model, graph, outer)
        self._outputs = {value.name for value in graph.output}
        self._producers: dict[str, NodeProto] = {}
        self._readers: defaultdict[str, dict[int, NodeProto]] = defaultdict(dict)
        # The live nodes by their `id`, each with its sort position.
        self._places: dict[int, tuple[int, int, NodeProto]] = {}
        self._serials = itertools.count()
        self._gone: set[str] = set()
        self._edited = False

    def apply(self, rules: Mapping[str, Rule]) -> Iterator[str]:
        """Yields the operator of each node whose rule changed the graph."""
        nodes = list(self.graph.node)
        for node in nodes:
            for inner in subgraphs(node):
                yield from GraphRewriter(self.onnx_model, inner, self).apply(rules)
        offered = [node for node in nodes if node.op_type in rules and is_standard(node) and node.input and node.output]
        if not offered:
            return
        for place, node in enumerate(nodes):
            self._link(node, place)
        for node in offered:
            if id(node) in self._places and rules[node.op_type](self, node):
                yield node.op_type
        self._settle()

    def producer(self, name: str, *op_types: str) -> NodeProto | None:
        node = self._producers.get(name)
        return node if node is not None and node.op_type in op_types and is_standard(node) and node.input else None

    def readers(self, name: str) -> list[NodeProto]:
        return list(self._readers[name].values())

    def is_output(self, name: str) -> bool:
        return name in self._outputs

    def is_read(self, name: str) -> bool:
        return self.is_output(name) or bool(self._readers[name])

    def is_private(self, name: str) -> bool:
        """Whether exactly one node reads the value, and it is not a graph output."""
        if name not in self._own:
            return self._model_reads[name] == 1
        return len(self._readers[name]) == 1 and not self.is_output(name)

    def private_producer(self, name: str, *op_types: str) -> NodeProto | None:
        """The producer, if replacing the value's one reader would leave the value unused."""
        return self.producer(name, *op_types) if name in self._producers and self.is_private(name) else None

    def only_reader(self, name: str, op_type: str) -> NodeProto | None:
        node = self.readers(name)[0] if self.is_private(name) else None
        return node if node is not None and node.op_type == op_type and is_standard(node) else None

    def array(self, name: str, max_bytes: int = MAX_REWRITTEN_BYTES) -> Array | None:
        tensor = self.weight(name)
        return None if tensor is None or size_bytes(tensor) > max_bytes else self.values(name)

    def scalar(self, name: str) -> float | None:
        """The value of a numeric constant of one element."""
        array = self.array(name, max_bytes=8)
        return float(array.item()) if array is not None and array.size == 1 and array.dtype.kind in "biuf" else None

    def integers(self, node: NodeProto, attribute: str, index: int) -> list[int] | None:
        """Read a list that is an attribute in old opsets and an input in new ones: [] if absent, None if computed."""
        if not input_at(node, index):
            return list(attribute_of(node, attribute, []))
        array = self.array(node.input[index])
        return None if array is None else [int(item) for item in array.flat]

    def type_of(self, name: str) -> ValueType:
        if (tensor := self.weight(name)) is not None:
            return ValueType(tensor.data_type, tuple(tensor.dims))
        if name not in self._own and self.outer:
            return self.outer.type_of(name)
        return self._types.get(name, ValueType())

    def shape(self, name: str) -> Shape | None:
        return self.type_of(name).shape

    def replace(self, node: NodeProto, op_type: str, inputs: Iterable[str], **attributes: Any) -> None:
        """Replace `node` by a new node that takes over its first output, and its name unless `name` is given."""
        self.take_over(node, op_type, inputs, **attributes)
        self.commit(node)

    def commit(self, node: NodeProto) -> None:
        """Replace `node` with the nodes added so far, which compute its outputs. Remove what becomes unused."""
        place = self._places[id(node)][0]
        pending = self._unlink(node)
        for replacement in self.nodes:
            self.graph.node.append(replacement)
            self._link(self.graph.node[-1], place)
        self.nodes.clear()
        while pending:
            name = pending.pop()
            if self.is_read(name):
                continue
            if self._own.get(name) is not None:
                self._own[name] = None
                self._gone.add(name)
            elif name in self._producers and not any(map(self.is_read, self._producers[name].output)):
                pending |= self._unlink(self._producers[name])

    def replace_by_weight(self, node: NodeProto, array: Array) -> None:
        self.commit(node)
        self._define_weight(array, node.output[0])

    def bypass(self, node: NodeProto, source: str) -> bool:
        """Remove a node whose first output equals `source`. Returns False if both names must stay."""
        result = node.output[0]
        old, new = (source, result) if self.is_output(result) else (result, source)
        # A graph output must keep its name, so in that case the source is renamed instead.
        producer = self._producers.get(old)
        if producer is None or self.is_output(old) or new in self._inner_names:
            return False
        # A temporary reader keeps `source` alive while `commit` removes the node and its unused inputs.
        self._readers[source][0] = node
        self.commit(node)
        del self._readers[source][0]
        if old == source:
            producer.output[list(producer.output).index(old)] = new
            self._producers[new] = self._producers.pop(old)
            self._gone.discard(new)
            self._gone.add(old)
        for reader in self._readers.pop(old, {}).values():
            rename_reads(reader, {old: new})
            self._readers[new][id(reader)] = reader
        return True

    @property
    def _own(self) -> MutableMapping[str, TensorProto | None]:
        """Every value of this graph, with its tensor if it is a weight."""
        return self.weights.maps[0]

    @cached_property
    def _inner_names(self) -> set[str]:
        return {name for graph in list(nested_graphs(self.graph))[1:] for name in defined_names(graph)}

    @cached_property
    def _types(self) -> dict[str, ValueType]:
        self._settle()
        return self._model_types[id(self.graph)][1]

    @cached_property
    def _model_reads(self) -> Counter[str]:
        """How often each value is read in the whole model."""
        if self.outer:
            return self.outer._model_reads
        graphs = list(nested_graphs(self.graph))
        outputs = Counter(value.name for graph in graphs for value in graph.output)
        return outputs + Counter(name for graph in graphs for node in graph.node for name in node.input)

    @cached_property
    def _model_types(self) -> dict[int, tuple[GraphProto, dict[str, ValueType]]]:
        """The types in every graph, by the graph's `id`. Holding the graph keeps that `id` valid."""
        if self.outer:
            return self.outer._model_types
        pairs = zip(nested_graphs(self.graph), infer_types(self.onnx_model.model), strict=True)
        return {id(graph): (graph, types) for graph, types in pairs}

    def _define_weight(self, array: Array | np.generic, name: str) -> str:
        self._gone.discard(name)
        return super()._define_weight(array, name)

    def _link(self, node: NodeProto, place: int) -> None:
        self._places[id(node)] = (place, next(self._serials), node)
        for name in names_read(node):
            self._readers[name][id(node)] = node
        for name in filter(None, node.output):
            self._producers[name] = node
            self._own.setdefault(name, None)
            self._gone.discard(name)

    def _unlink(self, node: NodeProto) -> set[str]:
        """Remove the node from the index, and return the values that it read."""
        self._edited = True
        del self._places[id(node)]
        for name in filter(None, node.output):
            del self._producers[name]
            self._gone.add(name)
        names = names_read(node)
        for name in names:
            del self._readers[name][id(node)]
        return names

    def _settle(self) -> None:
        """Apply the index's edits to the graph. Doing so once, not per edit, keeps a pass's time linear."""
        if not self._edited:
            return
        remove_where(self.graph.node, lambda node: id(node) not in self._places)
        self.graph.node.sort(key=lambda node: self._places[id(node)][:2])
        remove_where(self.graph.initializer, lambda tensor: tensor.name in self._gone)
        remove_where(self.graph.value_info, lambda value: value.name in self._gone)
        self._edited = False
