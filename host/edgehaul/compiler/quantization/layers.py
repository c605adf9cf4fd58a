"""The nodes that multiply by a weight, and their forms in integers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto, helper

from edgehaul.compiler.graph.constants import values_of
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import attribute_of, input_at, is_standard
from edgehaul.compiler.quantization.editor import Place, Subgraph, all_subgraphs
from edgehaul_core.tensors import Array

PER_CHANNEL_OPSET = 13
"""Before this opset, DequantizeLinear takes one scale for the whole tensor."""

_UNSIGNED_ZERO = 128


@dataclass(frozen=True)
class WeightedNode:
    """A Conv, Gemm or MatMul whose second input is a float32 weight with its output channels along `axis`."""

    place: Place
    node: NodeProto
    shape: tuple[int, ...]
    axis: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        return self.shape[self.axis]

    @property
    def is_conv(self) -> bool:
        return self.node.op_type == "Conv"


def layer_at(subgraph: Subgraph, place: Place, node: NodeProto) -> WeightedNode | None:
    if node.op_type not in ("Conv", "Gemm", "MatMul") or not is_standard(node):
        return None
    weight = subgraph.weight(node.input[1])
    if weight is None or weight.data_type != TensorProto.FLOAT or len(weight.dims) < 2 or 0 in weight.dims:
        return None
    leading = node.op_type == "Conv" or attribute_of(node, "transB", 0)
    return WeightedNode(place, node, tuple(weight.dims), 0 if leading else len(weight.dims) - 1)


def find_layers(onnx_model: OnnxModel) -> Iterator[WeightedNode]:
    """The weighted nodes whose weights are all finite, since integers cannot represent NaN or infinity."""
    for subgraph in all_subgraphs(onnx_model):
        for place, node in subgraph.placed_nodes():
            if layer := layer_at(subgraph, place, node):
                tensors = (subgraph.weight(name) for name in node.input[1:])
                if all(np.isfinite(values_of(onnx_model, tensor)).all() for tensor in tensors if tensor is not None):
                    yield layer


def round_weight(values: Array, axis: int | None, bits: int, min_scale: Array | float = 0.0) -> tuple[Array, Array]:
    """Return symmetric int8 values and their scales: one per index of `axis`, or a single one if it is None."""
    limit = 2 ** (bits - 1) - 1
    others = tuple(index for index in range(values.ndim) if index != axis)
    peak = np.abs(values).max(axis=others)
    scale = np.maximum(peak / limit, np.max(min_scale) if axis is None else min_scale)
    scale = np.where(scale < np.finfo(np.float32).tiny, 1, scale).astype(np.float32)
    return np.rint(values / np.expand_dims(scale, others)).clip(-limit, limit).astype(np.int8), scale


def rounded(
    editor: Subgraph,
    name: str,
    axis: int | None,
    bits: int,
    min_scale: Array | float = 0.0,
    element: int = TensorProto.INT8,
) -> tuple[TensorProto, Array]:
    """`round_weight` for a weight of the graph, with integers of the type `element`."""

    def convert(values: Array) -> tuple[Array, Array]:
        integers, scale = round_weight(values, axis, bits, min_scale)
        return integers.astype(helper.tensor_dtype_to_np_dtype(element), copy=False), scale

    integers, scale = editor.converted(name, ("rounded", axis, bits, np.asarray(min_scale).tobytes(), element), convert)
    return integers, values_of(editor.onnx_model, scale)


def dequantized(editor: Subgraph, name: str, integers: TensorProto, scale: Array, axis: int | None) -> str:
    """Store a weight as integers, and return the name of its dequantized value."""
    dtype = helper.tensor_dtype_to_np_dtype(integers.data_type)
    inputs = [
        editor.add_tensor(integers, f"{name}_quantized"),
        editor.add_weight(scale, f"{name}_scale"),
        editor.add_weight(np.zeros(scale.shape, dtype), f"{name}_zero_point"),
    ]
    return editor.add_node("DequantizeLinear", inputs, f"{name}_dequantized", axis=axis)


def multiply_in_integers(editor: Subgraph, layer: WeightedNode, data: tuple[str, str, str], bits: int) -> None:
    """Replace the layer with one that reads `data` (integers, scale, zero point) and still outputs float32."""
    node, (integers, scale, zero_point) = layer.node, data
    output, bias = node.output[0], input_at(node, 2)
    alpha, beta = attribute_of(node, "alpha", 1.0), attribute_of(node, "beta", 1.0)
    key = ("integer weight", node.input[1], layer.is_conv, layer.axis, alpha)
    weight, weight_scale, weight_zero = editor.once(key, lambda: _integer_weight(editor, layer, bits, alpha))
    if attribute_of(node, "transA", 0):
        integers = editor.add_node("Transpose", [integers], f"{integers}_transposed")
    sums = editor.fresh(f"{output}_integer")
    op = "ConvInteger" if layer.is_conv else "MatMulInteger"
    product = editor.define(op, [integers, weight, zero_point, weight_zero], [sums], name=node.name)
    if layer.is_conv:
        product.attribute.extend(node.attribute)
    factors = [
        editor.add_node("Cast", [sums], f"{output}_unscaled", to=TensorProto.FLOAT),
        editor.add_node("Mul", [scale, weight_scale], f"{output}_integer_scale"),
    ]
    if not bias:
        editor.define("Mul", factors, [output])
        return
    if layer.is_conv:
        shape = editor.add_weight(np.array(_along_channels(layer), np.int64), f"{bias}_shape")
        bias = editor.add_node("Reshape", [bias, shape], f"{bias}_reshaped")
    if beta != 1:
        bias = editor.add_node("Mul", [bias, editor.add_weight(np.float32(beta), f"{bias}_beta")], f"{bias}_scaled")
    editor.define("Add", [editor.add_node("Mul", factors, f"{output}_unbiased"), bias], [output])


def _integer_weight(editor: Subgraph, layer: WeightedNode, bits: int, alpha: float) -> tuple[str, str, str]:
    name = layer.node.input[1]

    def convert(values: Array) -> tuple[Array, Array]:
        integers, scale = round_weight(values, layer.axis, 8 if layer.is_conv else bits)
        if layer.is_conv:
            # Older runtimes have ConvInteger only for unsigned weights. Its sums are exact on every CPU.
            integers = (integers.astype(np.int16) + _UNSIGNED_ZERO).astype(np.uint8)
            scale = scale.reshape(_along_channels(layer))
        elif layer.axis == 0:
            integers = integers.T
        return integers, scale * np.float32(alpha)

    integers, scale = editor.converted(name, ("multiplied", layer.is_conv, layer.axis, bits, alpha), convert)
    zero = np.uint8(_UNSIGNED_ZERO) if layer.is_conv else np.int8(0)
    return (
        editor.add_tensor(integers, f"{name}_quantized"),
        editor.add_tensor(scale, f"{name}_scale"),
        editor.add_weight(zero, f"{name}_zero_point"),
    )


def _along_channels(layer: WeightedNode) -> list[int]:
    return [-1] + [1] * (len(layer.shape) - 2)
