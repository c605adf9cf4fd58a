"""The types and shapes of a model's values, inferred from its inputs without its weights."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto

from edgehaul.compiler.graph.constants import Constants, fixed_weights, visible_constants
from edgehaul.compiler.graph.model import SMALL_BYTES, size_bytes
from edgehaul.compiler.graph.traversal import FREE_WEIGHTS_IR_VERSION, copy_of, nested_graphs, weight_names
from edgehaul.compiler.graph.weightless import stub_of, with_shapes
from edgehaul_core.errors import CorruptModelError

Shape = tuple[int | str, ...]
"""A string is a symbolic size, known only at run time. Equal strings are equal sizes."""


@dataclass(frozen=True)
class ValueType:
    """An `element` of 0 and a `shape` of None mean unknown."""

    element: int = 0
    shape: Shape | None = None


def infer_types(model: ModelProto) -> list[dict[str, ValueType]]:
    """For each of `nested_graphs(model.graph)`, the computed values and inputs whose type is known.

    Only the model's inputs are trusted for shapes: exporters leave stale ones on other values, and give unrelated
    sizes one name.
    """
    weightless = ModelProto(ir_version=max(model.ir_version, FREE_WEIGHTS_IR_VERSION), opset_import=model.opset_import)
    weightless.functions.extend(model.functions)
    _copy_graph(model.graph, weightless.graph, Constants())
    symbols = (f"free_{number}" for number in itertools.count())
    for declared, value in zip(model.graph.input, weightless.graph.input, strict=True):
        value.CopyFrom(declared)
        for size in value.type.tensor_type.shape.dim:
            if size.dim_value <= 0:
                size.dim_param = next(symbols)
    try:
        weightless = with_shapes(weightless, data_prop=True)
    except (CorruptModelError, ValueError):
        return [{} for _ in nested_graphs(model.graph)]

    def read(value: ValueInfoProto) -> ValueType:
        kind = value.type.tensor_type
        shape = tuple(d.dim_value if d.HasField("dim_value") else d.dim_param or next(symbols) for d in kind.shape.dim)
        return ValueType(kind.elem_type, shape if kind.HasField("shape") else None)

    return [
        {value.name: read(value) for value in (*graph.value_info, *graph.output, *graph.input)}
        for graph in nested_graphs(weightless.graph)
    ]


def _copy_graph(graph: GraphProto, copy: GraphProto, outer: Constants) -> None:
    copy.name = graph.name
    copy.input.extend(_unshaped(graph.input))
    copy.output.extend(_unshaped(graph.output))
    described = weight_names(graph) | {value.name for value in (*graph.input, *graph.output)}
    copy.value_info.extend(_unshaped(value for value in graph.value_info if value.name not in described))
    copy.initializer.extend(map(_stub_if_large, fixed_weights(graph).values()))
    constants = visible_constants(graph, fixed_weights(copy), outer)
    # Inference hands a subgraph the types of outer constants, but not their values.
    borrowed = dict.fromkeys(name for node in graph.node for name in node.input if name not in constants.maps[0])
    copy.initializer.extend(tensor for name in borrowed if (tensor := outer.get(name)) is not None)
    for node in graph.node:
        _copy_node(node, copy.node.add(), constants)


def _copy_node(node: NodeProto, copy: NodeProto, constants: Constants) -> None:
    copy.op_type, copy.domain, copy.overload = node.op_type, node.domain, node.overload
    copy.input.extend(node.input)
    copy.output.extend(node.output)
    for attribute in node.attribute:
        target = copy.attribute.add(name=attribute.name, type=attribute.type)
        if attribute.HasField("g"):
            _copy_graph(attribute.g, target.g, constants)
        elif attribute.HasField("t"):
            target.t.CopyFrom(_stub_if_large(attribute.t))
        else:
            target.CopyFrom(attribute)


def _stub_if_large(tensor: TensorProto) -> TensorProto:
    return tensor if size_bytes(tensor) <= SMALL_BYTES else stub_of(tensor)


def _unshaped(values: Iterable[ValueInfoProto]) -> Iterable[ValueInfoProto]:
    for value in values:
        copy = copy_of(value)
        if copy.type.HasField("tensor_type"):
            copy.type.tensor_type.ClearField("shape")
        yield copy
