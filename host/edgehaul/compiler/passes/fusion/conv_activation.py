"""Joining a Conv and its ReLU or ReLU6 into FusedConv, which only ONNX Runtime's CPU provider is known to have."""

from __future__ import annotations

from onnx import NodeProto, TensorProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult
from edgehaul.compiler.graph.rewriter import GraphRewriter, rewrite
from edgehaul.compiler.graph.traversal import input_at
from edgehaul.compiler.passes.clips import RELU, RELU6, bounds

_DOMAIN = "com.microsoft"


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    # Quantizers do not know FusedConv, and would leave every such layer in float32.
    if not config.target.fused_conv or config.options.quantize is not None or config.options.prefer_int8:
        return UNCHANGED
    result = rewrite(onnx_model, "fused", {"Relu": _fuse, "Clip": _fuse})
    if result.modified and all(opset.domain != _DOMAIN for opset in onnx_model.model.opset_import):
        onnx_model.model.opset_import.add(domain=_DOMAIN, version=1)
    return result


def _fuse(rewriter: GraphRewriter, node: NodeProto) -> bool:
    conv = rewriter.private_producer(node.input[0], "Conv")
    # A computed weight is usually a dequantized one, whose Conv the runtime turns into an integer kernel.
    weight = conv and rewriter.weight(input_at(conv, 1))
    if not conv or not weight or weight.data_type != TensorProto.FLOAT:
        return False
    limits = bounds(rewriter, node)
    if limits not in (RELU, RELU6):
        return False
    activation, params = ("Relu", None) if limits == RELU else ("Clip", RELU6)
    fused = rewriter.take_over(
        node, "FusedConv", conv.input, name=conv.name, domain=_DOMAIN, activation=activation, activation_params=params
    )
    fused.attribute.extend(conv.attribute)
    rewriter.commit(node)
    return True
