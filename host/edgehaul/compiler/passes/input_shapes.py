"""`--input-shape`: fixing the sizes of inputs, and of the outputs that follow from them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import ValueInfoProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import UNCHANGED, PassResult, changed
from edgehaul.compiler.graph.shape_inference import infer_types
from edgehaul.compiler.graph.traversal import nested_graphs
from edgehaul.compiler.passes import constant_folding, shape_folding

_MAX_ROUNDS = 64
"""The longest chain of computed shapes that is propagated to the outputs."""


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    graph = onnx_model.model.graph
    fixed = []
    for value in graph.input:
        sizes = config.options.input_shapes.get(value.name)
        if sizes is not None and _declare(value, sizes):
            fixed.append(f"{value.name} to {'x'.join(map(str, sizes))}")
    if not fixed:
        return UNCHANGED
    trial = onnx_model.copy()
    for _ in range(_MAX_ROUNDS):
        results = constant_folding.run(trial, config), shape_folding.run(trial, config)
        if not any(result.modified for result in results):
            break
    types = infer_types(trial.model)[0]
    for value in graph.output:
        shape = types[value.name].shape if value.name in types else None
        # An output of undeclared rank stays so, since its declared rank decides what `--layout` does to it.
        if shape and len(shape) == len(value.type.tensor_type.shape.dim):
            _declare(value, shape)
    for inner in nested_graphs(graph):
        for value in inner.value_info:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")  # The shape may be left from the sizes at export.
    return changed(f"fixed {', '.join(fixed)}")


def _declare(value: ValueInfoProto, sizes: Sequence[int | str]) -> bool:
    """Sets the sizes that are known, and says whether that changed any."""
    before = value.SerializeToString()
    kind = value.type.optional_type.elem_type if value.type.HasField("optional_type") else value.type
    dims = kind.tensor_type.shape.dim
    for axis, size in enumerate(sizes):
        dim = dims[axis] if axis < len(dims) else dims.add()
        if isinstance(size, int):
            dim.dim_value = size
    return bool(before != value.SerializeToString())
