"""Rewrites each Gather that takes a constant list of indices.

pnnx turns one into a selection of a single index, with no complaint, and ncnn then crashes in the next layer.
ShuffleNet's channel shuffle is often exported this way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper, numpy_helper, shape_inference

from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import attribute_of, copy_of, is_standard, refill

_END = 2**31 - 1


def rewrite_gathers(model: ModelProto) -> None:
    graph = model.graph
    lists = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 1 and tensor.dims[0] > 1}

    def takes_a_list(node: NodeProto) -> bool:
        return node.op_type == "Gather" and is_standard(node) and node.input[1] in lists

    if any(map(takes_a_list, graph.node)):
        writer = _GatherWriter(model)
        for node in graph.node:
            if takes_a_list(node):
                writer.replace(node, numpy_helper.to_array(lists[node.input[1]]).tolist())
            else:
                writer.nodes.append(copy_of(node))
        refill(graph.node, writer.nodes)


class _GatherWriter:
    def __init__(self, model: ModelProto) -> None:
        self.nodes: list[NodeProto] = []
        self._model, self._names = model, NameGenerator(model)
        typed = shape_inference.infer_shapes(model).graph
        self._shapes = {
            value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
            for value in (*typed.input, *typed.value_info, *typed.output)
        }
        self._shuffled: dict[tuple[str, int], str] = {}

    def replace(self, node: NodeProto, indices: list[int]) -> None:
        data, axis, count = node.input[0], attribute_of(node, "axis", 0), len(indices)
        shape, stride = self._shapes.get(data, []), indices[1] - indices[0]
        is_of_channels = axis == 1 and len(shape) == 4 and all(shape[1:])
        is_regular = 0 <= indices[0] < stride and indices == [indices[0] + n * stride for n in range(count)]
        if is_of_channels and is_regular and shape[1] == count * stride > count:
            data, indices = self._shuffle(data, shape, stride), [indices[0] * count + n for n in range(count)]
        parts = [self._slice(data, axis, start, stop) for start, stop in _runs(indices)]
        operator, attributes = ("Concat", {"axis": axis}) if parts[1:] else ("Identity", {})
        self.nodes.append(helper.make_node(operator, parts, node.output, node.name, **attributes))

    def _shuffle(self, data: str, shape: Sequence[int], stride: int) -> str:
        """Put every `stride`-th channel side by side, in the form that pnnx knows as ncnn's ShuffleChannel."""
        if (data, stride) not in self._shuffled:
            batch, (channels, *plane) = shape[0] or -1, shape[1:]
            split = self._add("Reshape", data, self._integers(batch, channels // stride, stride, *plane))
            turned = self._add("Transpose", split, perm=[0, 2, 1, 3, 4])
            self._shuffled[data, stride] = self._add("Reshape", turned, self._integers(batch, channels, *plane))
        return self._shuffled[data, stride]

    def _slice(self, data: str, axis: int, start: int, stop: int) -> str:
        return self._add("Slice", data, *map(self._integers, (start, stop or _END, axis, 1)))

    def _add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = self._names.fresh(f"{inputs[0]}_{operator.lower()}")
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        return output

    def _integers(self, *values: int) -> str:
        name = self._names.fresh("gather_constant")
        self._model.graph.initializer.append(numpy_helper.from_array(np.array(values, np.int64), name))
        return name


def _runs(indices: Sequence[int]) -> list[list[int]]:
    """The start and stop of each stretch of consecutive indices. One that ends in -1 stops at 0."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][1] == index != 0:
            runs[-1][1] += 1
        else:
            runs.append([index, index + 1])
    return runs
