"""Constant folding: precomputes the nodes whose inputs are all constant, unless that would bloat the model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.constants import Constants, constant_tensor, fixed_weights, visible_constants
from edgehaul.compiler.graph.model import OnnxModel, size_bytes
from edgehaul.compiler.graph.result import PassResult, counted
from edgehaul.compiler.graph.rewriter import MAX_REWRITTEN_BYTES
from edgehaul.compiler.graph.traversal import (
    FREE_WEIGHTS_IR_VERSION,
    allow_free_weights,
    copy_of,
    count_readers,
    domain_of,
    is_standard,
    remove_where,
    subgraphs,
)
from edgehaul.compiler.graph.weightless import with_shapes
from edgehaul_core.errors import CorruptModelError, EdgehaulError
from edgehaul_core.formats.onnx.descriptors import element_type
from edgehaul_core.formats.onnx.graph_header import RANDOM_OPERATORS
from edgehaul_core.runtimes.ort_session import OrtSession, session_options

_NEVER_FOLDED = RANDOM_OPERATORS | {"Dropout", "QuantizeLinear", "DequantizeLinear"}
"""Dropout may be random too, and runtimes pick integer kernels by the quantization nodes that they find."""

# How much folding one node may add to the model.
MAX_GROWTH_BYTES = 1024
_UNTRAINED_TYPES = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    folded = _fold_graph(onnx_model.model.graph, None, onnx_model, config)
    if folded:
        allow_free_weights(onnx_model.model)
    return counted("folded", folded)


def _fold_graph(
    graph: GraphProto, outer: Constants | None, onnx_model: OnnxModel, config: CompileConfig
) -> Counter[str]:
    """Replace nodes by initializers, and count them by operator."""
    outputs = {value.name for value in graph.output}
    constants = visible_constants(graph, fixed_weights(graph), outer)
    readers = count_readers(graph)
    folded: Counter[str] = Counter()
    replaced: set[str] = set()
    spent: set[str] = set()

    for node in graph.node:
        for inner in subgraphs(node):
            folded += _fold_graph(inner, constants, onnx_model, config)
        names = [name for name in dict.fromkeys(node.input) if name]
        inputs = {name: tensor for name in names if (tensor := constants.get(name)) is not None}
        # Not every runtime lets an initializer be an output.
        if not _is_foldable(node) or outputs.intersection(node.output) or len(inputs) < len(names):
            continue
        if config.options.train_model and any(tensor.data_type not in _UNTRAINED_TYPES for tensor in inputs.values()):
            continue
        freed = [name for name in names if name in constants.maps[0] and readers[name] == 1]
        budget_bytes = MAX_GROWTH_BYTES + sum(size_bytes(inputs[name]) for name in freed)
        if node.op_type == "Constant":
            results = _constant_value(node)
        else:
            results = _evaluate(node, list(inputs.values()), budget_bytes, onnx_model)
        if not results:
            continue
        for result in results:
            graph.initializer.append(result)
            constants[result.name] = graph.initializer[-1]
            replaced.add(result.name)
        readers.subtract(names)
        spent.update(freed)
        folded[node.op_type] += 1

    remove_where(graph.node, lambda node: not replaced.isdisjoint(node.output))
    remove_where(graph.initializer, lambda tensor: tensor.name in spent)
    remove_where(graph.value_info, lambda value: value.name in spent or value.name in replaced)
    return folded


def _is_foldable(node: NodeProto) -> bool:
    return is_standard(node) and node.op_type not in _NEVER_FOLDED and not list(subgraphs(node))


def _constant_value(node: NodeProto) -> list[TensorProto]:
    """The initializer that a Constant node stands for; nothing for the rare sparse and text forms."""
    value = constant_tensor(node)
    if value is None or len(node.output) != 1 or node.attribute[0].name.startswith("value_string"):
        return []
    tensor = copy_of(value)
    tensor.name = node.output[0]
    return [tensor]


def _evaluate(
    node: NodeProto, inputs: Sequence[TensorProto], budget_bytes: int, onnx_model: OnnxModel
) -> list[TensorProto]:
    """The node's outputs; nothing if they exceed the budget, or the host cannot compute them as tensors."""
    if sum(map(size_bytes, inputs)) > MAX_REWRITTEN_BYTES:
        return []
    model = _alone(node, [onnx_model.loaded(tensor) for tensor in inputs], onnx_model.model)
    declared = [value.type for value in model.graph.output]
    # Judging by the inferred shapes first keeps a huge Tile or Expand from ever being computed.
    if not all(kind.tensor_type.elem_type for kind in declared) or sum(map(_least_bytes, declared)) > budget_bytes:
        return []
    options = session_options(optimize=False)
    options.intra_op_num_threads = 1  # The order of a sum must not depend on the host's core count.
    try:
        arrays = OrtSession(model.SerializeToString(), options).run({})
    except EdgehaulError:
        return []
    results = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    same_types = [result.data_type for result in results] == [kind.tensor_type.elem_type for kind in declared]
    return results if same_types and sum(map(size_bytes, results)) <= budget_bytes else []


def _alone(node: NodeProto, inputs: Sequence[TensorProto], parent: ModelProto) -> ModelProto:
    """A model of one node, with its outputs' types and shapes inferred as far as they can be."""
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = helper.make_model(
        helper.make_graph([node], "constant", [], outputs, inputs),
        ir_version=max(parent.ir_version, FREE_WEIGHTS_IR_VERSION),
        opset_imports=[opset for opset in parent.opset_import if not domain_of(opset.domain)],
    )
    try:
        return with_shapes(model)
    except (CorruptModelError, ValueError):
        return model


def _least_bytes(kind: onnx.TypeProto) -> int:
    """The size of a tensor of this type, where an unknown dimension counts as 0."""
    count: int = math.prod(size.dim_value for size in kind.tensor_type.shape.dim)
    return count * element_type(kind.tensor_type.elem_type).bits // 8
