"""Fuses matrix products into fewer, larger ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel, size_bytes
from edgehaul.compiler.graph.result import PassResult
from edgehaul.compiler.graph.rewriter import MAX_REWRITTEN_BYTES, GraphRewriter, rewrite
from edgehaul.compiler.graph.shape_inference import Shape
from edgehaul.compiler.graph.traversal import attribute_of, input_at
from edgehaul.compiler.passes.reshapes import reshape_target

_GEMM_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
"""Runtimes have MatMul for integers too, but not Gemm."""


def fuse_gemm(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "fused the MatMul before", {"Add": _gemm})


def batch(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "batched the products before", {"Concat": _batch})


def _gemm(rewriter: GraphRewriter, add: NodeProto) -> bool:
    for product, bias in itertools.permutations(add.input, 2):
        matmul = rewriter.private_producer(product, "MatMul")
        if matmul is None or product == bias or rewriter.type_of(product).element not in _GEMM_TYPES:
            continue
        left, right = (rewriter.shape(input_at(matmul, index)) or () for index in (0, 1))
        if len(left) != 2 or len(right) != 2 or rewriter.shape(bias) not in ((right[1],), (1, right[1])):
            continue
        # Quantizers take only a flat bias.
        if rewriter.shape(bias) != (right[1],) and (row := rewriter.array(bias)) is not None:
            bias = rewriter.add_weight(row.ravel(), f"{add.output[0]}_bias")
        rewriter.replace(add, "Gemm", [*matmul.input, bias], name=matmul.name)
        return True
    return False


def _batch(rewriter: GraphRewriter, concat: NodeProto) -> bool:
    """Fuse a Split, a MatMul on each part, and a Concat along the same axis into one MatMul."""
    products = [node for name in concat.input if (node := rewriter.private_producer(name, "MatMul"))]
    if len(products) < 2 or len(products) != len(concat.input):
        return False
    left = _split(rewriter, [node.input[0] for node in products])
    if left is None:
        return False
    source, part, axis = left
    if attribute_of(concat, "axis") not in (axis, axis + len(part)) or axis == -1:
        return False
    factors = [input_at(node, 1) for node in products]
    if right := _split(rewriter, factors):
        other, other_part, other_axis = right
        if axis == -2 or other_axis != axis or len(other_part) != len(part) or other_part[axis] != part[axis]:
            return False
        rewriter.replace(concat, "MatMul", [source, other], name=products[0].name)
        return True
    return _stack(rewriter, concat, source, part, axis, factors, products[0].name)


def _split(rewriter: GraphRewriter, names: Sequence[str]) -> tuple[str, Shape, int] | None:
    """If `names` are the equal parts of one Split, in order, return its input, a part's shape and a negative axis."""
    split = rewriter.producer(names[0], "Split")
    if split is None or list(split.output) != list(names) or not all(map(rewriter.is_private, names)):
        return None
    shapes = [rewriter.shape(name) or () for name in names]
    rank = len(shapes[0])
    if rank < 2 or any(shape != shapes[0] for shape in shapes):
        return None
    return split.input[0], shapes[0], attribute_of(split, "axis", 0) % rank - rank


def _stack(
    rewriter: GraphRewriter, concat: NodeProto, source: str, part: Shape, axis: int, factors: Sequence[str], name: str
) -> bool:
    """Replace `concat` by one MatMul that multiplies each part by its own constant matrix, if that is possible."""
    result = concat.output[0]
    tensors = [tensor for factor in factors if (tensor := rewriter.weight(factor)) and rewriter.is_private(factor)]
    if len(tensors) != len(factors) or sum(map(size_bytes, tensors)) > MAX_REWRITTEN_BYTES:
        return False
    if len(tensors[0].dims) != 2 or any(tensor.dims != tensors[0].dims for tensor in tensors):
        return False

    def stack(inner_axes: int) -> str:
        matrices = np.stack([array for array in map(rewriter.array, factors) if array is not None])
        return rewriter.add_weight(np.expand_dims(matrices, tuple(range(1, 1 + inner_axes))), f"{result}_weight")

    if part[axis] == 1 and axis < -2:
        rewriter.replace(concat, "MatMul", [source, stack(-3 - axis)], name=name)
        return True
    # Otherwise the parts need an axis of their own.
    grouped, whole = reshape_target((*part[:axis], len(factors), *part[axis:])), reshape_target(rewriter.shape(result))
    if grouped is None or whole is None:
        return False
    parts = rewriter.fresh(f"{result}_parts")
    rewriter.define("Reshape", [source, rewriter.add_weight(grouped, f"{parts}_shape")], [parts])
    products = rewriter.add_node("MatMul", [parts, stack(-2 - axis)], f"{result}_products", name=name)
    rewriter.replace(concat, "Reshape", [products, rewriter.add_weight(whole, f"{result}_shape")], name=None)
    return True
