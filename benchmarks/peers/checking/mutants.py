"""Copies of a model with one fault each: in a weight, or of the kinds that converters make."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

WEIGHT_FAULTS, CONVERTER_FAULTS = 8, 3
"""How many places are drawn for each kind."""
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM")
_ACTIVATIONS = ("Relu", "Sigmoid", "HardSigmoid", "Clip", "Tanh", "Erf", "PRelu", "LeakyRelu", "HardSwish")

Change = Callable[[], object]


def mutants(source: ModelProto, seed: int) -> Iterator[tuple[str, ModelProto]]:
    """The kind of each fault, and the model that has it."""
    random = np.random.default_rng(seed)
    for kind, (places, count) in KINDS.items():
        available = sum(1 for _ in places(source, random))
        for position in random.permutation(available)[:count]:
            model = ModelProto()
            model.CopyFrom(source)
            list(places(model, random))[position]()
            yield kind, model


def graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            yield from graphs(attribute.g) if attribute.HasField("g") else ()


def _nodes(model: ModelProto, *operators: str) -> list[NodeProto]:
    return [node for graph in graphs(model.graph) for node in graph.node if node.op_type in operators]


def _constants(model: ModelProto) -> dict[str, TensorProto]:
    found = {tensor.name: tensor for graph in graphs(model.graph) for tensor in graph.initializer}
    return found | {node.output[0]: node.attribute[0].t for node in _nodes(model, "Constant")}


def _of_weights(operands: dict[str, int], change: Callable, suits: Callable = lambda dims: True) -> Callable:
    def places(model: ModelProto, random: np.random.Generator) -> Iterator[Change]:
        constants = _constants(model)
        for node in _nodes(model, *operands):
            for name in node.input[operands[node.op_type] :][:1]:
                tensor = constants.get(name)
                if tensor and tensor.data_type == TensorProto.FLOAT and suits(list(tensor.dims)):
                    yield lambda tensor=tensor, node=node: tensor.CopyFrom(
                        numpy_helper.from_array(change(numpy_helper.to_array(tensor).copy(), node, random), tensor.name)
                    )

    return places


def _without_a_channel(weights: np.ndarray, node: NodeProto, random: np.random.Generator) -> np.ndarray:
    channels = np.moveaxis(weights, 0 if node.op_type in ("Conv", "Gemm") else 1, 0)
    channels[random.integers(len(channels))] = 0
    return weights


def _attribute(node: NodeProto, name: str, default: object = None) -> object:
    return next((helper.get_attribute_value(entry) for entry in node.attribute if entry.name == name), default)


def _set(node: NodeProto, **attributes: object) -> None:
    kept = [entry for entry in node.attribute if entry.name not in attributes]
    changed = NodeProto(attribute=[*kept, *(helper.make_attribute(*entry) for entry in attributes.items())])
    del node.attribute[:]
    node.attribute.extend(changed.attribute)


def _activations(model: ModelProto, _: object) -> Iterator[Change]:
    for node in _nodes(model, *_ACTIVATIONS):
        yield lambda node=node: node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))


def _resize_modes(model: ModelProto, _: object) -> Iterator[Change]:
    for node in _nodes(model, "Resize", "Upsample"):
        yield lambda n=node: _set(n, mode="linear" if _attribute(n, "mode", b"nearest") == b"nearest" else "nearest")


def _paddings(model: ModelProto, _: object) -> Iterator[Change]:
    """All of the padding goes to the end, as TensorFlow's SAME does with part of it."""
    for node in _nodes(model, "Conv", "MaxPool", "AveragePool"):
        pads = np.reshape(_attribute(node, "pads", []), (2, -1))
        if pads[0].any():
            yield lambda node=node, pads=pads: _set(node, pads=[0] * pads.shape[1] + pads.sum(0).tolist())


def _softmax_axes(model: ModelProto, _: object) -> Iterator[Change]:
    default = -1 if max(entry.version for entry in model.opset_import if not entry.domain) >= 13 else 1
    for node in _nodes(model, "Softmax"):
        yield lambda node=node: _set(node, axis=_attribute(node, "axis", default) - 1)


def _inputs(model: ModelProto) -> list[tuple[str, list[int]]]:
    """With 0 for a free size."""
    weights = {tensor.name for tensor in model.graph.initializer}
    values = [value for value in model.graph.input if value.name not in weights]
    return [(value.name, [max(size.dim_value, 0) for size in value.type.tensor_type.shape.dim]) for value in values]


def _put_before(model: ModelProto, name: str, op: str, operand: np.ndarray, **attributes: object) -> None:
    for graph in graphs(model.graph):
        for node in graph.node:
            node.input[:] = ["faulty" if each == name else each for each in node.input]
    model.graph.node.insert(0, helper.make_node(op, [name, "operand"], ["faulty"], **attributes))
    model.graph.node.insert(0, helper.make_node("Constant", [], ["operand"], value=numpy_helper.from_array(operand)))


def _channel_orders(model: ModelProto, _: object) -> Iterator[Change]:
    for name, shape in _inputs(model):
        if shape[1:2] == [3]:
            yield lambda name=name: _put_before(model, name, "Gather", np.array([2, 1, 0]), axis=1)


def _masks(model: ModelProto, _: object) -> Iterator[Change]:
    for name, _shape in _inputs(model):
        if "mask" in name:
            yield lambda name=name: _put_before(model, name, "Pow", np.array(0))


def _batches(model: ModelProto, _: object) -> Iterator[Change]:
    """The input stays declared with a free batch, and only its first row is used."""
    for name, shape in _inputs(model)[:1]:
        if shape[0] == 0:
            yield lambda name=name: _put_before(model, name, "Gather", np.array([0]), axis=0)


_KERNELS = dict.fromkeys(_LAYERS, 1)
KINDS = {
    "a weight times 1.25": (_of_weights(_KERNELS, lambda w, *_: w * np.float32(1.25)), WEIGHT_FAULTS),
    "a bias zeroed": (
        _of_weights({"Conv": 2, "Gemm": 2, "BatchNormalization": 2, "LSTM": 3, "Add": 1}, lambda w, *_: 0 * w),
        WEIGHT_FAULTS,
    ),
    "a kernel transposed": (
        _of_weights(_KERNELS, lambda w, *_: w.swapaxes(-1, -2), lambda dims: dims[-2:-1] == dims[-1:] != [1]),
        WEIGHT_FAULTS,
    ),
    "a channel zeroed": (_of_weights(_KERNELS, _without_a_channel), WEIGHT_FAULTS),
    "an activation dropped": (_activations, WEIGHT_FAULTS),
    "a wrong Resize mode": (_resize_modes, CONVERTER_FAULTS),
    "wrong padding": (_paddings, CONVERTER_FAULTS),
    "a wrong softmax axis": (_softmax_axes, CONVERTER_FAULTS),
    "a wrong channel order": (_channel_orders, 1),
    "an ignored mask": (_masks, 1),
    "a baked-in batch": (_batches, 1),
}
