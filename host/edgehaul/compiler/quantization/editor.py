"""What the methods share: finding nodes and weights in nested graphs, and rewriting a copy of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.constants import Constants, values_of, visible_constants
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import FREE_WEIGHTS_IR_VERSION, attribute_of, is_standard, label_of, subgraphs
from edgehaul.compiler.passes import dead_code
from edgehaul_core.tensors import Array

Place = tuple[int, int]
"""The number of a region and of a node in it, which hold in every copy of a model."""


@dataclass(frozen=True)
class Subgraph:
    """One graph, with the weights that it can see. `owner` is the place of the node that holds it."""

    number: int
    graph: GraphProto
    weights: Mapping[str, TensorProto | None]
    owner: Place | None

    def nodes(self) -> Iterator[tuple[Place, NodeProto]]:
        return (((self.number, index), node) for index, node in enumerate(self.graph.node))


@dataclass(frozen=True)
class QuantizableNode:
    """A node that can be quantized. `gain` is what that saves, in any unit that one plan's sites share."""

    place: Place
    name: str
    op: str
    gain: float

    @classmethod
    def of(cls, place: Place, node: NodeProto, gain: float) -> QuantizableNode:
        return cls(place, label_of(node), node.op_type, max(gain, 1))


@dataclass(frozen=True)
class QuantizationPlan:
    """A method, made ready for one model. `build` gives a new draft with only the given places quantized."""

    scheme: str
    sites: Sequence[QuantizableNode]
    build: Callable[[frozenset[Place]], OnnxModel]
    kept_in_float: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def regions(model: ModelProto) -> list[Subgraph]:
    """Every graph of the model, each before those that it holds."""
    found: list[Subgraph] = []

    def visit(graph: GraphProto, outer: Constants | None, owner: Place | None) -> None:
        own: dict[str, TensorProto | None] = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type == "Constant" and is_standard(node):
                own[node.output[0]] = attribute_of(node, "value")
        weights = visible_constants(graph, own, outer)
        region = Subgraph(len(found), graph, weights, owner)
        found.append(region)
        for place, node in region.nodes():
            for inner in subgraphs(node):
                visit(inner, weights, place)

    visit(model.graph, None, None)
    return found


@dataclass
class Editor:
    """Collects the new list of nodes of one region."""

    draft: OnnxModel
    region: Subgraph
    names: NameGenerator
    nodes: list[NodeProto] = field(default_factory=list)
    _made: dict[tuple[object, ...], Any] = field(default_factory=dict)

    def fresh(self, wanted: str) -> str:
        return self.names.fresh(wanted)

    def add(self, op: str, inputs: Sequence[str], wanted: str, **attributes: Any) -> str:
        """Append a node, and return the name of its output."""
        output = self.fresh(wanted)
        self.define(op, inputs, [output], **attributes)
        return output

    def define(self, op: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> None:
        """Append a node whose outputs have their names already."""
        self.nodes.append(helper.make_node(op, inputs, outputs, self.fresh(f"{outputs[0]}_{op}"), **attributes))

    def store(self, values: Array | np.generic, wanted: str) -> str:
        name = self.fresh(wanted)
        self.region.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def once(self, key: tuple[object, ...], make: Callable[[], Any]) -> Any:
        """What `make` gave the first time for `key`, so that readers of one value share its conversion."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def weight(self, name: str) -> Array:
        tensor = self.region.weights[name]
        assert tensor is not None
        return values_of(self.draft, tensor)


def rewritten(source: OnnxModel, rewrite: Callable[[Editor], None]) -> OnnxModel:
    """A copy of `source` in which each region has the nodes that `rewrite` left in its editor, less unread weights."""
    draft = source.copy()
    draft.model.ir_version = max(draft.model.ir_version, FREE_WEIGHTS_IR_VERSION)
    found = regions(draft.model)
    names = NameGenerator(draft.model)
    # Inner graphs go first, since replacing a node copies the graphs that it holds.
    for region in reversed(found):
        editor = Editor(draft, region, names)
        rewrite(editor)
        count = len(region.graph.node)
        region.graph.node.extend(editor.nodes)
        del region.graph.node[:count]
    dead_code.run(draft, CompileConfig())
    return draft
