"""Converts a model to float16, node by node. Every graph keeps the types of its inputs and outputs."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, defs

from edgehaul.compiler.graph.constants import values_of
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.traversal import is_standard, label_of, names_read, remove_where, standard_opset, subgraphs
from edgehaul.compiler.graph.weightless import WeightlessModel, with_shapes
from edgehaul.compiler.quantization.calibration import measure_ranges
from edgehaul.compiler.quantization.editor import (
    Place,
    QuantizableNode,
    QuantizationPlan,
    Subgraph,
    all_subgraphs,
    rewritten,
)
from edgehaul_core.tensors import Tensors

_LARGEST = float(np.finfo(np.float16).max)
_SMALLEST = 1e-6
"""Below this, float16 keeps fewer than five bits of a number."""
_HEADROOM = 2
"""A safety factor, since real inputs may give larger values than the samples."""
_BOTH = {"tensor(float)", "tensor(float16)"}
_FIRST_INPUT_ONLY = ("Resize", "Upsample", "Dropout")


@dataclass(frozen=True)
class _Change:
    """The positions of a node's inputs and outputs that turn to float16."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def names(self, node: NodeProto) -> list[str]:
        return [node.input[index] for index in self.inputs] + [node.output[index] for index in self.outputs]


def plan(onnx_model: OnnxModel, samples: Sequence[Tensors], path: Path) -> QuantizationPlan:
    """Plan from measured ranges. A CPU computes float16 in float32, so a trial would hide a GPU's overflow."""
    changes = dict(_changes(onnx_model))
    found = all_subgraphs(onnx_model)
    nodes = {place: found[place[0]].graph.node[place[1]] for place in changes}
    touched = {place: [(place[0], name) for name in change.names(nodes[place])] for place, change in changes.items()}
    weights = {value: found[value[0]].weight(value[1]) for values in touched.values() for value in values}
    computed = [value for value, tensor in weights.items() if tensor is None]
    ranges = measure_ranges(onnx_model, computed, samples, path)
    unfit = {value for value, span in ranges.items() if not _fits(span.magnitude, _LARGEST / _HEADROOM)}
    for value, tensor in weights.items():
        if tensor is not None:
            magnitudes = np.abs(values_of(onnx_model, tensor))
            if not _fits(float(magnitudes.max(initial=0, where=np.isfinite(magnitudes))), _LARGEST):
                unfit.add(value)
    safe = dict.fromkeys(place for place in changes if unfit.isdisjoint(touched[place]))
    unseen = sum(value not in ranges for value in computed)
    return QuantizationPlan(
        "float16",
        [QuantizableNode.of(place, nodes[place], 1) for place in safe],
        lambda chosen: rewritten(onnx_model, partial(_rewrite, {place: changes[place] for place in chosen})),
        tuple(label_of(nodes[place]) for place in changes if place not in safe),
        (f"no sample reached {unseen} value(s), which may overflow float16 unnoticed",) if unseen else (),
    )


def _fits(magnitude: float, largest: float) -> bool:
    return magnitude == 0 or _SMALLEST <= magnitude <= largest


def _changes(onnx_model: OnnxModel) -> Iterator[tuple[Place, _Change]]:
    opset = standard_opset(onnx_model.model)
    visible: list[ChainMap[str, int]] = []
    sizes: set[str] = set()
    for subgraph in all_subgraphs(OnnxModel(with_shapes(WeightlessModel(onnx_model).model), {})):
        outer = ChainMap[str, int]() if subgraph.owner is None else visible[subgraph.owner[0]]
        visible.append(outer.new_child(_element_types(subgraph)))
        for place, node in subgraph.placed_nodes():
            computed = [name for name in node.input if name and subgraph.weight(name) is None]
            # Sizes that pass through floats must stay exact, and float16 holds integers exactly only up to 2048.
            if node.op_type in ("Shape", "Size") or (computed and sizes.issuperset(computed)):
                sizes.update(node.output)
            elif change := _change(node, opset, visible[-1]):
                yield place, change


def _element_types(subgraph: Subgraph) -> dict[str, int]:
    graph = subgraph.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def _change(node: NodeProto, opset: int, types: Mapping[str, int]) -> _Change | None:
    """Return None if the node reads no float32, has an unknown or non-tensor type, or sets its own output type."""
    if not is_standard(node) or any(subgraphs(node)) or not defs.has(node.op_type, opset):
        return None
    if node.op_type in ("Cast", "CastLike", "BitCast") or node.op_type.endswith("Like"):
        return None
    if not all(types.get(name) for name in (*node.input, *node.output) if name):
        return None
    schema = defs.get_schema(node.op_type, opset)
    free = {rule.type_param_str for rule in schema.type_constraints if _BOTH.issubset(rule.allowed_type_strs)}

    def floats(names: Sequence[str], formal: Sequence[defs.OpSchema.FormalParameter]) -> dict[int, str]:
        kinds = {index: formal[min(index, len(formal) - 1)].type_str for index in range(len(names))}
        return {index: kind for index, kind in kinds.items() if types.get(names[index]) == TensorProto.FLOAT}

    inputs = {index: kind for index, kind in floats(node.input, schema.inputs).items() if kind in free}
    if node.op_type in _FIRST_INPUT_ONLY:
        inputs = {index: kind for index, kind in inputs.items() if kind == inputs.get(0)}
    outputs = [index for index, kind in floats(node.output, schema.outputs).items() if kind in inputs.values()]
    # A node that only compares or ranks would gain nothing, and its result might change.
    return _Change(tuple(inputs), tuple(outputs)) if outputs else None


def _rewrite(changes: Mapping[Place, _Change], editor: Subgraph) -> None:
    read_in_float = {value.name for value in editor.graph.output}
    for place, node in editor.placed_nodes():
        if change := changes.get(place):
            read_in_float.update(name for index, name in enumerate(node.input) if index not in change.inputs)
        else:
            read_in_float |= names_read(node)
    halves: dict[str, str] = {}
    for place, node in editor.placed_nodes():
        change = changes.get(place, _Change((), ()))
        for index in change.inputs:
            name = node.input[index]
            if name not in halves:
                halves[name] = _halved(editor, name)
            node.input[index] = halves[name]
        editor.nodes.append(node)
        for index in change.outputs:
            name = halves[node.output[index]] = node.output[index]
            if name in read_in_float:
                halves[name] = node.output[index] = editor.fresh(f"{name}_fp16")
                editor.define("Cast", [halves[name]], [name], to=TensorProto.FLOAT)
    remove_where(editor.graph.value_info, lambda value: halves.get(value.name) == value.name)


def _halved(editor: Subgraph, name: str) -> str:
    if editor.weight(name) is None:
        return editor.add_node("Cast", [name], f"{name}_fp16", to=TensorProto.FLOAT16)
    (half,) = editor.converted(name, "fp16", lambda values: [values.astype(np.float16)])
    return editor.add_tensor(half, f"{name}_fp16")
