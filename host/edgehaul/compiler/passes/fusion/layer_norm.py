"""Recognizing `(x - mean) / sqrt(variance + epsilon) * scale + bias` as one LayerNormalization."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, TensorProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult
from edgehaul.compiler.graph.rewriter import GraphRewriter, rewrite
from edgehaul.compiler.graph.shape_inference import Shape
from edgehaul.compiler.graph.traversal import attribute_of, input_at, standard_opset
from edgehaul_core.formats.onnx.contents import DEFAULT_DOMAIN

_FIRST_OPSET = 17


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    # Lowering the opset would expand the operator again.
    opsets = (standard_opset(onnx_model.model), config.options.opset, config.target.max_opsets.get(DEFAULT_DOMAIN))
    if any(opset is not None and opset < _FIRST_OPSET for opset in opsets):
        return UNCHANGED
    return rewrite(onnx_model, "fused the normalization at", {"Div": _fuse})


def _fuse(rewriter: GraphRewriter, div: NodeProto) -> bool:
    if not (found := _standardized(rewriter, div)):
        return False
    source, axis, epsilon = found
    sizes = (rewriter.shape(source) or ())[axis:]
    last, inputs = div, [source]
    for op_type in ("Mul", "Add"):
        reader = rewriter.only_reader(last.output[0], op_type)
        operand = reader and next((name for name in reader.input if name != last.output[0]), None)
        if not reader or not operand or not _spans(rewriter.weight(operand), sizes):
            break
        last = reader
        inputs.append(operand)
    if last is div:
        # The operator needs a scale. A tensor of ones for more than one axis would bloat the file.
        if len(sizes) != 1 or not isinstance(sizes[0], int):
            return False
        inputs.append(rewriter.add_weight(np.ones(sizes[0], np.float32), f"{div.output[0]}_scale"))
    rewriter.replace(last, "LayerNormalization", inputs, axis=axis, epsilon=epsilon)
    return True


def _spans(weight: TensorProto | None, sizes: Shape) -> bool:
    """Whether `weight` has one value for each normalized element, rather than being broadcast."""
    if weight is None or len(weight.dims) != len(sizes):
        return False
    return all(own == size or (isinstance(size, str) and own > 1) for own, size in zip(weight.dims, sizes, strict=True))


def _standardized(rewriter: GraphRewriter, div: NodeProto) -> tuple[str, int, float] | None:
    """The input, first axis and epsilon, if `div` ends a standardization whose steps nothing else reads."""
    sub = rewriter.producer(div.input[0], "Sub")
    root = rewriter.private_producer(input_at(div, 1), "Sqrt")
    add = root and rewriter.private_producer(root.input[0], "Add")
    if not sub or not add or len(add.input) != 2:
        return None
    spread, small = add.input if rewriter.weight(add.input[0]) is None else reversed(add.input)
    epsilon = rewriter.scalar(small)
    variance = rewriter.private_producer(spread, "ReduceMean")
    square = variance and rewriter.private_producer(variance.input[0], "Pow", "Mul")
    mean = rewriter.private_producer(input_at(sub, 1), "ReduceMean")
    if epsilon is None or not variance or not square or not mean or mean.input[0] != sub.input[0]:
        return None
    centred, source, factor = sub.output[0], sub.input[0], input_at(square, 1)
    squares = factor == centred if square.op_type == "Mul" else rewriter.scalar(factor) == 2
    if not squares or square.input[0] != centred or rewriter.is_output(centred) or len(rewriter.readers(centred)) != 2:
        return None
    kind = rewriter.type_of(source)
    if kind.element != TensorProto.FLOAT or not kind.shape:
        return None
    rank = len(kind.shape)
    axis = _first_axis(rewriter, mean, rank)
    if axis is None or axis != _first_axis(rewriter, variance, rank):
        return None
    # A constant with more axes than the input would add axes to the result.
    return None if any(len(rewriter.shape(name) or ()) > rank for name in (small, factor)) else (source, axis, epsilon)


def _first_axis(rewriter: GraphRewriter, mean: NodeProto, rank: int) -> int | None:
    """Return the first reduced axis, counted from the end, if the mean is over the last axes and keeps them."""
    axes = sorted(axis % rank - rank for axis in rewriter.integers(mean, "axes", 1) or ())
    return axes[0] if axes and axes == list(range(-len(axes), 0)) and attribute_of(mean, "keepdims", 1) else None
