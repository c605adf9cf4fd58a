"""Turns a model into the plain float32 ONNX that pnnx reads, and notes which of its layers were quantized."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from edgehaul.compiler.graph.model import MAX_INLINE_BYTES, OnnxModel, size_bytes
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import (
    all_tensors,
    allow_free_weights,
    attribute_of,
    count_readers,
    input_at,
    is_standard,
    remove_where,
    rename_reads,
    standard_opset,
)
from edgehaul.compiler.ncnn.programs import OTHER_BACKEND
from edgehaul.compiler.opsets import convert_opset, ir_version_of
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.tensors import Array

_OLDEST_OPSET, _NEWEST_OPSET = 13, 20
"""pnnx gives an older Softmax today's meaning, and the ONNX Runtime inside it may not know a newer opset."""
_NARROW = (TensorProto.FLOAT16, TensorProto.UINT8)


@dataclass(frozen=True)
class Int8Scales:
    """The real value of one integer step, in a layer's input and in each output channel of its weights."""

    input: float
    weights: Array


@dataclass(frozen=True)
class LoweredWeights:
    """The weights of a Conv, Gemm or MatMul as ncnn stores them, with the output channels first."""

    node: str
    values: Array
    int8: Int8Scales | None


@dataclass(frozen=True)
class LoweredModel:
    onnx: OnnxModel
    weights: list[LoweredWeights]
    from_float16: bool


def lower(path: Path) -> LoweredModel:
    """Raises UnsupportedModelError for a model that is too large, or quantized in a way that ncnn does not have."""
    source = OnnxModel.from_file(path)
    if sum(map(size_bytes, all_tensors(source.model))) > MAX_INLINE_BYTES:
        raise UnsupportedModelError("pnnx cannot read a model of 2 GB or more", hint=OTHER_BACKEND)
    from_float16 = False
    for tensor in all_tensors(source.model):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(source.loaded(tensor))
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name))
            from_float16 = True
    lowered = OnnxModel(source.model, {})
    # These are the labels of the release's lineage.
    nodes = enumerate(lowered.model.graph.node)
    labels = {name: node.name or f"{node.op_type}#{index}" for index, node in nodes for name in node.output}
    _gather_weights(lowered)
    _widen(lowered.model.graph)
    weights = _without_quantization(lowered.model.graph, labels, NameGenerator(lowered.model))
    opset = standard_opset(lowered.model)
    if opset != (known := min(max(opset, _OLDEST_OPSET), _NEWEST_OPSET)):
        convert_opset(lowered, known)
    lowered.model.ir_version = min(lowered.model.ir_version, ir_version_of(_NEWEST_OPSET))
    return LoweredModel(lowered, weights, from_float16)


def _gather_weights(onnx_model: OnnxModel) -> None:
    """Make every constant an initializer, and none of them an input."""
    graph = onnx_model.model.graph

    def is_constant(node: NodeProto) -> bool:
        return node.op_type == "Constant" and is_standard(node) and node.attribute[0].name == "value"

    for node in filter(is_constant, graph.node):
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    remove_where(graph.node, is_constant)
    names = {tensor.name for tensor in graph.initializer}
    remove_where(graph.input, lambda value: value.name in names)
    allow_free_weights(onnx_model.model)


def _widen(graph: GraphProto) -> None:
    """Compute in float32 from the inputs to the outputs. The session converts those."""
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in _NARROW:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in graph.node:
        if node.op_type == "Cast" and attribute_of(node, "to") == TensorProto.FLOAT16:
            del node.attribute[:]
            node.attribute.append(helper.make_attribute("to", TensorProto.FLOAT))


def _without_quantization(graph: GraphProto, labels: Mapping[str, str], names: NameGenerator) -> list[LoweredWeights]:
    """Remove each pair of QuantizeLinear and DequantizeLinear, and store quantized weights as the floats they mean."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    scales: dict[str, Array] = {}
    exact: dict[str, str] = {}
    outputs, found = {value.name for value in graph.output}, []
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and all(name in constants for name in node.input if name):
            values, scale, is_symmetric = _dequantized(node, constants)
            graph.initializer.append(numpy_helper.from_array(values, node.output[0]))
            constants[node.output[0]] = graph.initializer[-1]
            if is_symmetric:
                scales[node.output[0]] = np.broadcast_to(scale, values.shape)
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            scales[node.output[0]] = _activation_scale(node, constants)
            exact[node.output[0]] = exact.get(node.input[0], node.input[0])
        elif _hands_on(node):
            exact[node.output[0]] = exact.get(node.input[0], node.input[0])
        elif "Integer" in node.op_type or "Quantize" in node.op_type or "QLinear" in node.op_type:
            raise _foreign_quantization(f"uses {node.op_type}")
        else:
            if node.op_type in ("Conv", "Gemm", "MatMul") and node.input[1] in constants:
                values = numpy_helper.to_array(constants[node.input[1]])
                found.append(_layer_weights(node, labels[node.output[0]], values, scales))
                if node.op_type == "Gemm" and not input_at(node, 2):
                    # Without a bias, pnnx makes a product of two blobs, which has no int8 form.
                    zeros = np.zeros(len(found[-1].values), values.dtype)
                    node.input[2:] = [names.fresh(f"{node.output[0]}_bias")]
                    graph.initializer.append(numpy_helper.from_array(zeros, node.input[2]))
            rename_reads(node, exact)
    remove_where(graph.node, lambda node: node.op_type in ("QuantizeLinear", "DequantizeLinear") or _hands_on(node))
    for name in sorted(outputs & exact.keys()):
        graph.node.append(helper.make_node("Identity", [exact[name]], [name]))
    readers = count_readers(graph)
    remove_where(graph.initializer, lambda tensor: not readers[tensor.name])
    return found


def _hands_on(node: NodeProto) -> bool:
    """The quantizer puts a Sum of one value before a layer that stays in float. pnnx crashes on that."""
    return node.op_type == "Sum" and len(node.input) == 1


def _dequantized(node: NodeProto, constants: dict[str, TensorProto]) -> tuple[Array, Array, bool]:
    """The weight's floats, its scale in a shape that broadcasts, and whether it is int8 around zero."""
    integers, scale = (numpy_helper.to_array(constants[name]) for name in node.input[:2])
    zero = numpy_helper.to_array(constants[node.input[2]]) if input_at(node, 2) else np.zeros(scale.shape)
    shape, axis = [1] * integers.ndim, attribute_of(node, "axis", 1)
    if block := attribute_of(node, "block_size", 0):
        scale, zero = (np.take(each, np.arange(integers.shape[axis]) // block, axis) for each in (scale, zero))
        shape = list(integers.shape)
    elif scale.size > 1:
        shape[axis] = -1
    scale, zero = scale.reshape(shape), zero.astype(np.float32).reshape(shape)
    return (integers.astype(np.float32) - zero) * scale, scale, integers.dtype == np.int8 and not zero.any()


def _activation_scale(node: NodeProto, constants: dict[str, TensorProto]) -> Array:
    """Any other zero point may stand for a Relu, which would be lost with the node."""
    scale, zero = (constants.get(input_at(node, index)) for index in (1, 2))
    if scale is None or zero is None or zero.data_type != TensorProto.INT8 or numpy_helper.to_array(zero).any():
        raise _foreign_quantization("has activations that are not int8 with a zero point of 0")
    return numpy_helper.to_array(scale)


def _layer_weights(node: NodeProto, label: str, values: Array, scales: dict[str, Array]) -> LoweredWeights:
    turned = node.op_type != "Conv" and not attribute_of(node, "transB", 0)
    int8 = None
    if node.input[0] in scales and node.input[1] in scales and scales[node.input[0]].size == 1:
        steps = scales[node.input[1]].T if turned else scales[node.input[1]]
        steps = steps.reshape(len(steps), -1)
        if (steps == steps[:, :1]).all():
            int8 = Int8Scales(scales[node.input[0]].item(), steps[:, 0].copy())
    return LoweredWeights(label, values.T if turned else values, int8)


def _foreign_quantization(fault: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"ncnn takes only static, symmetric quantization, and the model {fault}",
        hint="Give the float model, with --quantize static and --calibration, and ncnn as its target.",
    )
