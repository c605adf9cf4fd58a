"""Removes nodes whose output equals their input."""

from __future__ import annotations

from onnx import NodeProto, TensorProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult
from edgehaul.compiler.graph.rewriter import GraphRewriter, rewrite
from edgehaul.compiler.graph.traversal import attribute_of, input_at

_WIDER = {
    TensorProto.FLOAT16: (TensorProto.FLOAT, TensorProto.DOUBLE),
    TensorProto.FLOAT: (TensorProto.DOUBLE,),
    TensorProto.INT32: (TensorProto.INT64, TensorProto.DOUBLE),
    **dict.fromkeys(
        (TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16),
        (TensorProto.INT32, TensorProto.INT64, TensorProto.FLOAT, TensorProto.DOUBLE),
    ),
}
"""For each type, the wider types that represent all its values exactly."""


def remove_identities(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    rules = {"Identity": _single, "Concat": _single, "Transpose": _transpose, "Reshape": _resize, "Expand": _resize}
    return rewrite(onnx_model, "removed", rules if config.options.train_model else {**rules, "Dropout": _dropout})


def remove_casts(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "removed", {"Cast": _cast})


def _single(rewriter: GraphRewriter, node: NodeProto) -> bool:
    return len(node.input) == 1 and rewriter.bypass(node, node.input[0])


def _transpose(rewriter: GraphRewriter, node: NodeProto) -> bool:
    order = attribute_of(node, "perm")
    return bool(order) and order == sorted(order) and rewriter.bypass(node, node.input[0])


def _resize(rewriter: GraphRewriter, node: NodeProto) -> bool:
    shape = rewriter.shape(node.input[0])
    return shape is not None and shape == rewriter.shape(node.output[0]) and rewriter.bypass(node, node.input[0])


def _dropout(rewriter: GraphRewriter, node: NodeProto) -> bool:
    trains = bool(input_at(node, 2)) and rewriter.scalar(node.input[2]) != 0
    return not trains and not any(map(rewriter.is_read, node.output[1:])) and rewriter.bypass(node, node.input[0])


def _cast(rewriter: GraphRewriter, node: NodeProto) -> bool:
    wanted = attribute_of(node, "to")
    if rewriter.type_of(node.input[0]).element == wanted:
        return rewriter.bypass(node, node.input[0])
    first = rewriter.producer(node.input[0], "Cast")
    if first is None or attribute_of(first, "to") not in _WIDER.get(wanted, ()):
        return False
    return rewriter.type_of(first.input[0]).element == wanted and rewriter.bypass(node, first.input[0])
