"""Folding what surrounds a convolution into its weights and attributes."""

from __future__ import annotations

import numpy as np
from onnx import NodeProto, TensorProto, helper

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult
from edgehaul.compiler.graph.rewriter import GraphRewriter, rewrite
from edgehaul.compiler.graph.traversal import attribute_of, input_at
from edgehaul_core.tensors import Array

_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)


def fold_bias(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "folded", {"Add": _arithmetic, "Sub": _arithmetic})


def fold_scale(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "folded", {"Mul": _arithmetic, "Div": _arithmetic})


def fold_batch_norm(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "folded", {"BatchNormalization": _batch_norm})


def fold_pad(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    return rewrite(onnx_model, "folded the Pad before", {"Conv": _pad})


def _convolution(rewriter: GraphRewriter, name: str) -> tuple[NodeProto, TensorProto, int] | None:
    """The convolution that computes `name` for one reader, its constant weight, and its count of output channels."""
    conv = rewriter.private_producer(name, "Conv", "ConvTranspose")
    weight = conv and rewriter.weight(input_at(conv, 1))
    if not conv or not weight or weight.data_type not in _FLOATS or len(weight.dims) < 3 or 0 in weight.dims:
        return None
    groups = attribute_of(conv, "group", 1)
    if groups < 1 or weight.dims[0] % groups:
        return None
    return conv, weight, weight.dims[0] if conv.op_type == "Conv" else weight.dims[1] * groups


def _arithmetic(rewriter: GraphRewriter, node: NodeProto) -> bool:
    if len(node.input) != 2:
        return False
    swapped = node.op_type in ("Add", "Mul") and rewriter.weight(node.input[0]) is not None
    value, constant = reversed(node.input) if swapped else node.input
    if rewriter.weight(constant) is None or not (found := _convolution(rewriter, value)):
        return False
    conv, weight, channels = found
    rank, shape = len(weight.dims), rewriter.shape(constant) or ()
    aligned = (1,) * (rank - len(shape)) + shape
    if aligned not in ((1,) * rank, (1, channels, *(1,) * (rank - 2))) or (array := rewriter.array(constant)) is None:
        return False
    values = np.broadcast_to(array.astype(np.float64).ravel(), channels)
    if node.op_type in ("Add", "Sub"):
        return _fold(rewriter, conv, weight, node, None, values if node.op_type == "Add" else -values)
    if node.op_type == "Div" and not values.all():
        return False
    return _fold(rewriter, conv, weight, node, values if node.op_type == "Mul" else 1 / values, None)


def _batch_norm(rewriter: GraphRewriter, node: NodeProto) -> bool:
    found = _convolution(rewriter, node.input[0])
    if not found or any(node.output[1:]) or attribute_of(node, "training_mode"):
        return False
    conv, weight, channels = found
    arrays = [
        a.astype(np.float64) for a in map(rewriter.array, node.input[1:]) if a is not None and a.shape == (channels,)
    ]
    if len(arrays) != 4:
        return False
    gain, shift, mean, variance = arrays
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + attribute_of(node, "epsilon", 1e-5))
        return _fold(rewriter, conv, weight, node, scale, shift - mean * scale)


def _fold(
    rewriter: GraphRewriter,
    conv: NodeProto,
    weight: TensorProto,
    node: NodeProto,
    scale: Array | None,
    shift: Array | None,
) -> bool:
    """Make `conv` compute `node`, which multiplies each channel by `scale` and then adds `shift`."""
    dtype = helper.tensor_dtype_to_np_dtype(weight.data_type)
    bias = rewriter.array(conv.input[2]) if input_at(conv, 2) else None
    if bias is None and input_at(conv, 2):
        return False
    changed = {}
    with np.errstate(all="ignore"):
        if scale is not None:
            # Scaling a shared weight would store it twice.
            kernel = rewriter.array(weight.name) if rewriter.is_private(weight.name) else None
            if kernel is None:
                return False
            changed["weight"] = _scaled(conv, kernel, scale)
            bias = None if bias is None else bias * scale
        if shift is not None:
            bias = shift if bias is None else bias + shift
        if bias is not None:
            changed["bias"] = bias.astype(dtype)
    if not all(np.isfinite(array).all() for array in changed.values()):
        return False
    names = {"weight": weight.name}
    names |= {role: rewriter.add_weight(array, f"{node.output[0]}_{role}") for role, array in changed.items()}
    fused = rewriter.take_over(node, conv.op_type, [conv.input[0], *names.values()], name=conv.name)
    fused.attribute.extend(conv.attribute)
    rewriter.commit(node)
    return True


def _scaled(conv: NodeProto, kernel: Array, scale: Array) -> Array:
    factors = scale.astype(np.promote_types(kernel.dtype, np.float32))
    if conv.op_type == "Conv":
        scaled = kernel.reshape(len(factors), -1) * factors[:, None]
    else:
        # ConvTranspose has its input channels first, and within each the output channels of that group alone.
        groups, outputs = attribute_of(conv, "group", 1), kernel.shape[1]
        scaled = kernel.reshape(groups, len(kernel) // groups, outputs, -1) * factors.reshape(groups, 1, outputs, 1)
    return np.asarray(scaled.reshape(kernel.shape), kernel.dtype)


def _pad(rewriter: GraphRewriter, conv: NodeProto) -> bool:
    pad = rewriter.private_producer(conv.input[0], "Pad")
    if pad is None or attribute_of(pad, "mode", b"constant") != b"constant" or input_at(pad, 3):
        return False
    value = rewriter.scalar(pad.input[2]) if input_at(pad, 2) else attribute_of(pad, "value", 0)
    pads = rewriter.integers(pad, "pads", 1)
    pads_itself = attribute_of(conv, "auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID")
    if value != 0 or not pads or min(pads) < 0 or pads_itself:
        return False
    begins, ends = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    added = begins[2:] + ends[2:]
    own = attribute_of(conv, "pads", [0] * len(added))
    if any(begins[:2] + ends[:2]) or not added or len(own) != len(added):
        return False
    total = [a + b for a, b in zip(own, added, strict=True)]
    fused = rewriter.take_over(conv, "Conv", [pad.input[0], *conv.input[1:]], pads=total)
    fused.attribute.extend(item for item in conv.attribute if item.name not in ("pads", "auto_pad"))
    rewriter.commit(conv)
    return True
