"""Downward adapters for operators that hold graphs."""

from __future__ import annotations

from onnx import NodeProto

from edgehaul.compiler.graph.traversal import subgraphs
from edgehaul.compiler.opsets.adapter import Adapters, changed_meaning, require

DOWN = Adapters({("Scan", 9): changed_meaning})


def require_equal_branches(typed_if: NodeProto) -> None:
    """Check the rule that If had before opset 11. This is not an adapter, because it needs inferred shapes."""
    for values in zip(*(graph.output for graph in subgraphs(typed_if)), strict=False):
        shapes = [value.type.tensor_type.shape.dim for value in values if value.type.tensor_type.HasField("shape")]
        fixed = ({dim.dim_value for dim in dims if dim.HasField("dim_value")} for dims in zip(*shapes, strict=False))
        equal = len(set(map(len, shapes))) < 2 and all(len(sizes) < 2 for sizes in fixed)
        require(equal, "before opset 11, both branches must give one shape")
