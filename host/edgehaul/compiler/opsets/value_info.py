"""What is known about the values that a node can read: types, shapes and constant contents."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, checker, helper, numpy_helper
from onnx import shape_inference as inference

from edgehaul.compiler.graph.constants import Constants, constant_tensor
from edgehaul.compiler.graph.traversal import FREE_WEIGHTS_IR_VERSION, is_standard, subgraphs
from edgehaul.compiler.opsets.schemas import schema_at
from edgehaul_core.tensors import Array

Dims = list[int | None]

_SIZE_ARITHMETIC = frozenset(
    {"Add", "Sub", "Mul", "Div", "Neg", "Cast", "CastLike", "Identity", "Concat", "Gather", "Slice", "Reshape"}
    | {"Squeeze", "Unsqueeze", "Transpose", "Range", "ConstantOfShape", "Shape", "Size"}
)
"""Exporters and function bodies compute axes and pads with these."""

_MAX_COMPUTED_ELEMENTS = 64


class KnownValues:
    """What is known in one graph or function body, and in the graphs around it. Nodes are noted in their order."""

    def __init__(self, load: Callable[[TensorProto], TensorProto], outer: KnownValues | None = None) -> None:
        self._load = load
        self._types: ChainMap[str, TypeProto] = outer._types.new_child() if outer else ChainMap()
        self._tensors: Constants = outer._tensors.new_child() if outer else ChainMap()
        self._producers: ChainMap[str, tuple[NodeProto, int]] = outer._producers.new_child() if outer else ChainMap()
        self.read: set[str] = set()

    def declare(self, graph: GraphProto, ir_version: int) -> None:
        for tensor in graph.initializer:
            self._hold(tensor.name, tensor)
        for value in (*graph.value_info, *graph.output, *graph.input):
            if value.type.WhichOneof("value") and self._tensors.get(value.name) is None:
                self._types[value.name] = value.type
        if ir_version >= FREE_WEIGHTS_IR_VERSION:
            # The initializer of an input is only its default.
            for value in graph.input:
                self._tensors[value.name] = None
                self._types[value.name] = value.type

    def note(self, node: NodeProto, opset: int) -> None:
        """Record the types, shapes and constant values that can be inferred for the node's outputs."""
        if not is_standard(node) or not node.output:
            return
        if node.op_type == "Constant":
            if (tensor := constant_tensor(node)) is not None:
                self._hold(node.output[0], tensor)
            return
        if any(attribute.ref_attr_name for attribute in node.attribute):
            return
        if any(name and self.dims(name) is None for name in node.output):
            self._infer(node, opset)
        if node.op_type in _SIZE_ARITHMETIC:
            self._producers.setdefault(node.output[0], (node, opset))

    def type(self, name: str) -> TypeProto | None:
        return self._types.get(name)

    def dims(self, name: str) -> Dims | None:
        """Return the value's sizes, with None for each dynamic one, or None if its rank is unknown."""
        kind = self._types.get(name)
        if kind is None or not kind.tensor_type.HasField("shape"):
            return None
        return [
            d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else None for d in kind.tensor_type.shape.dim
        ]

    def constant(self, name: str) -> Array | None:
        """The value, if it is the same in every run."""
        # Iterate, because a chain of arithmetic can exceed Python's recursion limit.
        pending, opened = [name], set()
        while pending:
            current = pending.pop()
            if current in self._tensors or current not in self._producers:
                continue
            node, opset = self._producers[current]
            if current in opened or node.op_type in ("Shape", "Size"):
                self._tensors[current] = None  # Ends the search in a graph that has a cycle.
                self._tensors[current] = self._compute(node, opset)
            else:
                opened.add(current)
                pending += [current, *node.input]
        tensor = self._tensors.get(name)
        if tensor is None and self.dims(name) == [0]:
            return np.empty(0, np.int64)
        return None if tensor is None else numpy_helper.to_array(self._load(tensor))

    def _hold(self, name: str, tensor: TensorProto) -> None:
        self._tensors[name] = tensor
        self._types[name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)

    def _infer(self, node: NodeProto, opset: int) -> None:
        schema, inputs = schema_at(node.op_type, opset), [name for name in node.input if name]
        if schema is None or any(subgraphs(node)) or not all(name in self._types for name in inputs):
            return
        values = {name: numpy_helper.from_array(v) for name in inputs if (v := self._small(name)) is not None}
        with suppress(inference.InferenceError, checker.ValidationError):
            types = {name: self._types[name] for name in inputs}
            imports = [helper.make_opsetid("", opset)]
            for name, kind in inference.infer_node_outputs(schema, node, types, values, None, imports).items():
                if name and kind.WhichOneof("value") and self.dims(name) is None:
                    self._types[name] = kind

    def _small(self, name: str) -> Array | None:
        dims = self.dims(name)
        small = dims is not None and None not in dims and math.prod(d or 0 for d in dims) <= _MAX_COMPUTED_ELEMENTS
        return self.constant(name) if small else None

    def _compute(self, node: NodeProto, opset: int) -> TensorProto | None:
        if node.op_type in ("Shape", "Size"):
            dims, bounds = self.dims(node.input[0]), {a.name: a.i for a in node.attribute}
            if dims is None or None in (dims := dims[bounds.get("start") : bounds.get("end")]):
                return None
            sizes = np.array(dims, np.int64)
            return numpy_helper.from_array(sizes if node.op_type == "Shape" else np.array(sizes.prod()))
        feeds = {name: self._small(name) for name in node.input if name}
        if any(value is None for value in feeds.values()):
            return None
        sizes_given = (np.abs(value).prod(initial=1, where=value != 0) for value in feeds.values() if value is not None)
        if node.op_type in ("Range", "ConstantOfShape") and max(sizes_given) > _MAX_COMPUTED_ELEMENTS:
            return None

        from onnx.reference import ReferenceEvaluator

        graph = helper.make_graph([node], "constant", [], [helper.make_empty_tensor_value_info(node.output[0])])
        try:
            results: Any = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
        except (RuntimeError, TypeError, ValueError, IndexError):
            return None
        return numpy_helper.from_array(np.asarray(results[0]))
