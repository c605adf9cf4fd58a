"""What the quantization methods share: plans, and rewriting a copy of a model one graph at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar, cast

from onnx import GraphProto, NodeProto, TensorProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.editor import GraphEditor
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import allow_free_weights, attribute_of, is_standard, label_of, subgraphs
from edgehaul.compiler.passes import dead_code
from edgehaul_core.tensors import Array

T = TypeVar("T")
Place = tuple[int, int]
"""The number of a subgraph and the index of a node in it. Both are the same in every copy of a model."""


@dataclass(frozen=True)
class QuantizableNode:
    """A node that can be quantized. `gain` is what that saves, in any unit that one plan's nodes share."""

    place: Place
    name: str
    op: str
    gain: float

    @classmethod
    def of(cls, place: Place, node: NodeProto, gain: float) -> QuantizableNode:
        return cls(place, label_of(node), node.op_type, max(gain, 1))


@dataclass(frozen=True)
class QuantizationPlan:
    """A quantization method prepared for one model. `build` returns a copy with only the given places quantized."""

    scheme: str
    nodes: Sequence[QuantizableNode]
    build: Callable[[frozenset[Place]], OnnxModel]
    kept_in_float: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class Subgraph(GraphEditor):
    """An editor for one numbered graph of a model. `owner` is the place of the node that holds the graph.

    Constant nodes, and initializers that are also inputs, count as weights here. Every added node gets a name.
    """

    def __init__(
        self, onnx_model: OnnxModel, graph: GraphProto, outer: Self | None, number: int, owner: Place | None
    ) -> None:
        super().__init__(onnx_model, graph, outer)
        self.number, self.owner = number, owner
        self._made: dict[tuple[object, ...], Any] = {}

    def placed_nodes(self) -> Iterator[tuple[Place, NodeProto]]:
        return (((self.number, index), node) for index, node in enumerate(self.graph.node))

    def define(self, op_type: str, inputs: Iterable[str], outputs: Iterable[str], **attributes: Any) -> NodeProto:
        node = super().define(op_type, inputs, outputs, **attributes)
        if "name" not in attributes:
            node.name = self.fresh(f"{node.output[0]}_{op_type}")
        return node

    def once(self, key: tuple[object, ...], make: Callable[[], T]) -> T:
        """Call `make` once for each `key` and keep its result, so that readers of one value share its conversion."""
        if key not in self._made:
            self._made[key] = make()
        return cast(T, self._made[key])

    def converted(self, name: str, kind: Hashable, convert: Callable[[Array], Sequence[Array]]) -> list[TensorProto]:
        """What `convert` makes of a weight. Trials share the result, so `kind` must cover all that it depends on."""
        weight = self.weights[name]
        assert weight is not None
        return self.onnx_model.converted(weight, kind, convert)

    def _own_weights(self) -> Mapping[str, TensorProto | None]:
        constants = (node for node in self.graph.node if node.op_type == "Constant" and is_standard(node))
        initializers = {tensor.name: tensor for tensor in self.graph.initializer}
        return initializers | {node.output[0]: attribute_of(node, "value") for node in constants}


def all_subgraphs(onnx_model: OnnxModel) -> list[Subgraph]:
    """The main graph and every nested graph, each before the graphs that it holds."""
    found: list[Subgraph] = []

    def visit(graph: GraphProto, outer: Subgraph | None, owner: Place | None) -> None:
        found.append(subgraph := Subgraph(onnx_model, graph, outer, len(found), owner))
        for place, node in subgraph.placed_nodes():
            for inner in subgraphs(node):
                visit(inner, subgraph, place)

    visit(onnx_model.model.graph, None, None)
    return found


def rewritten(source: OnnxModel, rewrite: Callable[[Subgraph], None]) -> OnnxModel:
    """A copy of `source` in which each graph has the nodes that `rewrite` put in `nodes`. Dead code is removed."""
    copy = source.copy()
    allow_free_weights(copy.model)
    # Inner graphs go first, since replacing a node copies the graphs that it holds.
    for subgraph in reversed(all_subgraphs(copy)):
        rewrite(subgraph)
        count = len(subgraph.graph.node)
        subgraph.graph.node.extend(subgraph.nodes)
        del subgraph.graph.node[:count]
    dead_code.run(copy, CompileConfig())
    return copy
