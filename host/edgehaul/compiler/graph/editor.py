"""The graph editor that passes, quantization and opset adapters share.

`NodeBuilder` makes nodes, and needs no graph: opset adapters also work on function bodies. `GraphEditor` adds one
graph's weights. `GraphRewriter`, in rewriter.py, adds the index by which passes match patterns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property
from typing import Any, ClassVar, Self

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from edgehaul.compiler.graph.constants import Constants, fixed_weights, values_of, visible_constants
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import allow_free_weights, standard_opset
from edgehaul_core.tensors import Array


class NodeBuilder:
    """Collects new nodes in `nodes`, in order. `fresh` turns a hint into a name that the model does not use yet."""

    def __init__(self, fresh: Callable[[str], str]) -> None:
        self.fresh = fresh
        self.nodes: list[NodeProto] = []

    def add_node(self, op_type: str, inputs: Iterable[str], hint: str, **attributes: Any) -> str:
        """Add a node with one new output, and return the name of that output."""
        output = self.fresh(hint)
        self.define(op_type, inputs, [output], **attributes)
        return output

    def define(self, op_type: str, inputs: Iterable[str], outputs: Iterable[str], **attributes: Any) -> NodeProto:
        """Add a node whose outputs already have names. The keywords are those of `onnx.helper.make_node`."""
        self.nodes.append(helper.make_node(op_type, list(inputs), list(outputs), **attributes))
        return self.nodes[-1]

    def take_over(self, node: NodeProto, op_type: str, inputs: Iterable[str], **attributes: Any) -> NodeProto:
        """Add a node that has the first output of `node`, and also its name unless `name` is given."""
        return self.define(op_type, inputs, node.output[:1], **{"name": node.name, **attributes})


class GraphEditor(NodeBuilder):
    """Edits one graph of a model. `outer` is the editor of the enclosing graph, whose weights are visible too."""

    FIRST_SUFFIX: ClassVar[int] = 2

    def __init__(self, onnx_model: OnnxModel, graph: GraphProto, outer: Self | None = None) -> None:
        # Most editors add nothing, so the model's names are collected on first use.
        suffix = self.FIRST_SUFFIX
        names = cache(lambda: NameGenerator(onnx_model.model, suffix))
        super().__init__(outer.fresh if outer else lambda hint: names().fresh(hint))
        self.onnx_model, self.graph, self.outer = onnx_model, graph, outer
        self.opset = standard_opset(onnx_model.model)

    @cached_property
    def weights(self) -> Constants:
        return visible_constants(self.graph, self._own_weights(), self.outer.weights if self.outer else None)

    def weight(self, name: str) -> TensorProto | None:
        """The tensor, if the value is a weight. Its data may be in an external file: `values` reads it."""
        return self.weights.get(name)

    def values(self, name: str) -> Array:
        """The data of a value that is known to be a weight."""
        tensor = self.weights[name]
        assert tensor is not None
        return values_of(self.onnx_model, tensor)

    def add_weight(self, array: Array | np.generic, hint: str) -> str:
        """Add an initializer, and return its name."""
        return self._define_weight(array, self.fresh(hint))

    def add_tensor(self, tensor: TensorProto, hint: str) -> str:
        """Like `add_weight`, with a copy of a tensor whose data may be in a file."""
        return self._define_tensor(tensor, self.fresh(hint))

    def _define_weight(self, array: Array | np.generic, name: str) -> str:
        return self._define_tensor(numpy_helper.from_array(np.asarray(array)), name)

    def _define_tensor(self, tensor: TensorProto, name: str) -> str:
        allow_free_weights(self.onnx_model.model)
        added = self.weights[name] = self.graph.initializer.add()
        added.CopyFrom(tensor)
        added.name = name
        return name

    def _own_weights(self) -> Mapping[str, TensorProto | None]:
        return fixed_weights(self.graph)
