"""Shortening chains of nodes that only move elements."""

from __future__ import annotations

import math

import numpy as np
from onnx import NodeProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult
from edgehaul.compiler.graph.rewriter import GraphRewriter, rewrite
from edgehaul.compiler.graph.shape_inference import Shape
from edgehaul.compiler.graph.traversal import attribute_of, is_standard
from edgehaul_core.tensors import Array

_RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")


def merge_transposes(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "merged", {"Transpose": _transpose_pair})


def merge_reshapes(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "merged", dict.fromkeys(_RESHAPES, _reshape_pair))


def merge_shuffles(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "merged the channel shuffle before", {"Gather": _shuffle})


def reshape_target(shape: Shape | None) -> Array | None:
    """Return the shape input that makes Reshape give `shape`, or None for two dynamic sizes or an empty axis."""
    if shape is None or 0 in shape or sum(isinstance(size, str) for size in shape) > 1:
        return None
    return np.array([-1 if isinstance(size, str) else size for size in shape], np.int64)


def _transpose_pair(rewriter: GraphRewriter, node: NodeProto) -> bool:
    first = rewriter.producer(node.input[0], "Transpose")
    if first is None:
        return False
    inner, outer = attribute_of(first, "perm"), attribute_of(node, "perm")
    if not inner or not outer or sorted(outer) != list(range(len(inner))):
        return False
    order = [inner[axis] for axis in outer]
    if order == sorted(order) and rewriter.bypass(node, first.input[0]):
        return True
    if not rewriter.is_private(node.input[0]):
        return False
    rewriter.replace(node, "Transpose", first.input, perm=order)
    return True


def _reshape_pair(rewriter: GraphRewriter, node: NodeProto) -> bool:
    first = rewriter.private_producer(node.input[0], *_RESHAPES)
    if first is None or (target := reshape_target(rewriter.shape(node.output[0]))) is None:
        return False
    inputs = [first.input[0], rewriter.add_weight(target, f"{node.output[0]}_shape")]
    rewriter.replace(node, "Reshape", inputs)
    return True


def _shuffle(rewriter: GraphRewriter, node: NodeProto) -> bool:
    """ShuffleNet picks every n-th channel by Reshape, Transpose, Reshape and Gather. One Gather does the same."""
    last = rewriter.producer(node.input[0], "Reshape")
    transpose = last and rewriter.private_producer(last.input[0], "Transpose")
    first = transpose and rewriter.private_producer(transpose.input[0], "Reshape")
    if not transpose or not first or attribute_of(transpose, "perm") != [1, 0, 2] or rewriter.is_output(node.input[0]):
        return False
    source, grouped = first.input[0], rewriter.shape(node.input[0])
    shape = [size for size in rewriter.shape(source) or () if isinstance(size, int) and size]
    if len(shape) < 2 or tuple(shape) != rewriter.shape(source) or not grouped or not isinstance(grouped[0], int):
        return False
    (batch, channels, *rest), groups = shape, grouped[0]
    if grouped != (groups, batch, channels // max(groups, 1), *rest):
        return False
    if rewriter.shape(first.output[0]) != (batch * channels // groups, groups, math.prod(rest)):
        return False
    picks = [(reader, _picked(rewriter, reader)) for reader in rewriter.readers(node.input[0])]
    starts = [(reader, pick % groups) for reader, pick in picks if pick is not None and -groups <= pick < groups]
    if len(starts) != len(picks):
        return False
    for reader, start in starts:
        indices = rewriter.add_weight(np.arange(start, channels, groups, dtype="i4"), f"{reader.output[0]}_channels")
        rewriter.replace(reader, "Gather", [source, indices], axis=1)
    return True


def _picked(rewriter: GraphRewriter, node: NodeProto) -> int | None:
    if node.op_type != "Gather" or not is_standard(node) or attribute_of(node, "axis", 0):
        return None
    index = rewriter.array(node.input[1])
    return int(index) if index is not None and index.ndim == 0 else None
