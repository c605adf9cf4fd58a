"""Shape folding: precomputes the values that a graph derives from known shapes."""

from __future__ import annotations

import math

import numpy as np
from onnx import NodeProto, TensorProto, helper

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult
from edgehaul.compiler.graph.rewriter import GraphRewriter, rewrite
from edgehaul.compiler.graph.shape_inference import Shape
from edgehaul.compiler.graph.traversal import attribute_of, input_at
from edgehaul_core.tensors import Array

_MAX_BYTES = 512
"""A larger constant is not treated as a list of sizes."""

_SIZE_TYPES = (TensorProto.INT32, TensorProto.INT64)


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    sizes = _Sizes()
    followed = ("Shape", "Size", "Gather", "Slice", "Cast", "Squeeze", "Unsqueeze", "Concat")
    return rewrite(onnx_model, "folded", {**dict.fromkeys(followed, sizes.follow), "Reshape": sizes.fix_target})


class _Sizes:
    """Tracks sizes through a graph as object arrays, in which a string is a size known only at run time."""

    def __init__(self) -> None:
        self._known: dict[tuple[GraphRewriter, str], Array] = {}

    def follow(self, rewriter: GraphRewriter, node: NodeProto) -> bool:
        try:
            result = self._evaluate(rewriter, node)
        except (IndexError, ValueError):
            return False  # The node would also fail at run time, so the runtime reports it.
        if result is None or result.size > _MAX_BYTES // 8:
            return False
        name = node.output[0]
        self._known[rewriter, name] = result
        kind = rewriter.type_of(name).element
        if any(isinstance(size, str) for size in result.flat) or rewriter.is_output(name) or kind not in _SIZE_TYPES:
            return False
        rewriter.replace_by_weight(node, result.astype(np.int64).astype(helper.tensor_dtype_to_np_dtype(kind)))
        return True

    def fix_target(self, rewriter: GraphRewriter, node: NodeProto) -> bool:
        """Make Reshape's target constant. A dynamic size equal to the input's on that axis becomes 0, meaning copy."""
        target = self._known.get((rewriter, input_at(node, 1)))
        if target is None or target.ndim != 1 or rewriter.weight(node.input[1]) is not None:
            return False
        shape = rewriter.shape(node.input[0]) or ()
        sizes = [0 if isinstance(size, str) and shape[i : i + 1] == (size,) else size for i, size in enumerate(target)]
        if any(isinstance(size, str) for size in sizes) or (attribute_of(node, "allowzero") and 0 in list(target)):
            return False
        constant = rewriter.add_weight(np.array(sizes, np.int64), f"{node.output[0]}_shape")
        rewriter.replace(node, "Reshape", [node.input[0], constant])
        return True

    def _evaluate(self, rewriter: GraphRewriter, node: NodeProto) -> Array | None:
        if node.op_type in ("Shape", "Size"):
            return _measure(rewriter.shape(node.input[0]), node)
        if node.op_type == "Concat":
            if not any((rewriter, name) in self._known for name in node.input):
                return None
            parts = [part for name in node.input if (part := self._read(rewriter, name)) is not None and part.ndim == 1]
            return np.concatenate(parts) if len(parts) == len(node.input) else None
        sizes = self._known.get((rewriter, node.input[0]))
        return None if sizes is None else _select(rewriter, node, sizes)

    def _read(self, rewriter: GraphRewriter, name: str) -> Array | None:
        constant = rewriter.array(name, _MAX_BYTES)
        return self._known.get((rewriter, name)) if constant is None else constant.astype(object)


def _measure(shape: Shape | None, node: NodeProto) -> Array | None:
    if shape is None:
        return None
    if node.op_type == "Shape":
        return np.array(shape[attribute_of(node, "start") : attribute_of(node, "end")], object)
    fixed = [size for size in shape if isinstance(size, int)]
    return np.array(math.prod(fixed), object) if len(fixed) == len(shape) else None


def _select(rewriter: GraphRewriter, node: NodeProto, sizes: Array) -> Array | None:
    """The result of a node that picks from `sizes` or rearranges them. No result has more than one axis."""
    if node.op_type == "Cast":
        return sizes if attribute_of(node, "to") in _SIZE_TYPES else None
    if node.op_type == "Unsqueeze":
        return sizes.reshape(1) if sizes.ndim == 0 and rewriter.integers(node, "axes", 1) in ([0], [-1]) else None
    if sizes.ndim != 1:
        return None
    if node.op_type == "Squeeze":
        return sizes.reshape(()) if sizes.size == 1 else None
    if node.op_type == "Gather":
        indices = rewriter.array(node.input[1], _MAX_BYTES)
        return None if indices is None or indices.ndim > 1 else np.array(sizes[indices], object)
    starts, ends = rewriter.integers(node, "starts", 1), rewriter.integers(node, "ends", 2)
    return sizes[starts[0] : ends[0]] if starts and ends and rewriter.integers(node, "steps", 4) in ([], [1]) else None
