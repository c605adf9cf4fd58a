"""Writing ReLU and ReLU6 in the forms that runtimes recognize. ONNX has no Relu6 operator: it is Clip(0, 6)."""

from __future__ import annotations

import math

import numpy as np
from onnx import NodeProto, TensorProto, helper

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult
from edgehaul.compiler.graph.rewriter import GraphRewriter, rewrite
from edgehaul.compiler.graph.traversal import attribute_of, input_at

RELU, RELU6 = (0.0, math.inf), (0.0, 6.0)

_BOUNDS_AS_INPUTS_OPSET = 11


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "rewrote", dict.fromkeys(("Clip", "Min", "Max"), _simplify))


def bounds(rewriter: GraphRewriter, node: NodeProto) -> tuple[float, float] | None:
    """The range to which a Relu, Clip, Min or Max limits its first input, if that is constant and of a float type."""
    if node.op_type == "Relu":
        return RELU
    low: float | None = attribute_of(node, "min", -math.inf)
    high: float | None = attribute_of(node, "max", math.inf)
    if node.op_type == "Clip":
        low = _bound(rewriter, node.input[1]) if input_at(node, 1) else low
        high = _bound(rewriter, node.input[2]) if input_at(node, 2) else high
    elif len(node.input) != 2:
        return None
    elif node.op_type == "Max":
        low = _bound(rewriter, node.input[1])
    else:
        high = _bound(rewriter, node.input[1])
    if low is None or high is None:
        return None
    return low, math.inf if high == float(np.finfo(np.float32).max) else high


def _bound(rewriter: GraphRewriter, name: str) -> float | None:
    tensor = rewriter.weight(name)
    # Runtimes have Relu for few other types, and a bound with axes could broadcast the result.
    if tensor is None or tensor.dims or tensor.data_type not in (TensorProto.FLOAT, TensorProto.FLOAT16):
        return None
    return rewriter.scalar(name)


def _simplify(rewriter: GraphRewriter, node: NodeProto) -> bool:
    limits = bounds(rewriter, node)
    if limits == RELU:
        rewriter.replace(node, "Relu", node.input[:1])
        return True
    first = rewriter.private_producer(node.input[0], "Relu")
    if first is None or limits is None or limits[0] > 0 or limits[1] != RELU6[1]:
        return False
    if rewriter.opset < _BOUNDS_AS_INPUTS_OPSET:
        clip = rewriter.take_over(node, "Clip", first.input)
        clip.attribute.extend(map(helper.make_attribute, ("min", "max"), RELU6))
    else:
        dtype = helper.tensor_dtype_to_np_dtype(rewriter.type_of(node.input[-1]).element)
        low = rewriter.add_weight(np.zeros((), dtype), f"{node.output[0]}_min")
        rewriter.take_over(node, "Clip", [*first.input, low, node.input[-1]])
    rewriter.commit(node)
    return True
