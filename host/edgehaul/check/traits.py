"""Properties of a model's inputs and outputs that its graph reveals and their values do not."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from edgehaul_core.errors import CorruptModelError
from edgehaul_core.formats import ModelHeader, OnnxHeader
from edgehaul_core.formats.onnx.graph import CONTROL_FLOW, Node, read_wiring
from edgehaul_core.formats.weights import read_weights

REARRANGING = frozenset(["Identity", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"])
_PASSING_ON = REARRANGING | {"Cast", "QuantizeLinear", "DequantizeLinear"}
_SUPPRESSING = re.compile(r"NonMaxSuppression|NMS|Detection_PostProcess")
_FILTERING = re.compile(rf"{_SUPPRESSING.pattern}|NonZero|Compress")
_MIXING = re.compile(r"Conv|MatMul|Gemm|Scatter|Einsum|LSTM|GRU|RNN|CumSum")
"""After one of these operators, the entries that a filter kept no longer form a list."""
_INDEX_ARITHMETIC = _PASSING_ON | {
    *("Slice", "Split", "Gather", "Concat", "Expand", "Tile", "Where"),
    *("Add", "Sub", "Mul", "Mod", "Clip", "Min", "Max", "Abs"),
}
_SQUASHING = re.compile(r"Sigmoid|Softmax|Classifier|Exp$|NonMaxSuppression|NMS")
_LIMITING = re.compile(r"Sigmoid|Softmax|Classifier|Exp$|Tanh|Clip|Erf|Softsign|^Min$|^Max$|LSTM|GRU|RNN|Quantize")
_DISCRETE = frozenset(
    [
        *("ArgMax", "ArgMin", "Ceil", "Floor", "Round", "Sign", "Hardmax", "OneHot", "Binarizer"),
        *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Not", "Xor"),
    ]
)
_LINEAR = frozenset(["Gemm", "MatMul", "Add", "Conv", "GlobalAveragePool", "ReduceMean", "LogSoftmax"])
_LOOKUPS = {"Gather": (1,), "GatherElements": (1,), "OneHot": (0,), "EmbedLayerNormalization": (0, 1)}
"""Operators, and which of their inputs hold indices."""
_INDEX_NAME = re.compile(r"ids?\b|token|word|index|indices", re.IGNORECASE)
_FEATURE_NAME = re.compile(r"emb|feat|hidden|pool|state|box|present|latent|desc", re.IGNORECASE)
_LOGIT_NAME = re.compile(r"logit|class|cls", re.IGNORECASE)


@dataclass(frozen=True)
class OutputTraits:
    """What the graph reveals about one output.

    `constant`: it does not depend on the input values. `discrete`: it holds labels, whatever its type. `filtered`: it
    holds what non-maximum suppression or a threshold kept. `ranked`: it is computed from a TopK result. `top_k`: it is
    a TopK result. `logits`: whether its last axis holds class scores, or None if unknown.
    """

    constant: bool = False
    discrete: bool = False
    filtered: bool = False
    ranked: bool = False
    top_k: bool = False
    logits: bool | None = None


@dataclass(frozen=True)
class Traits:
    """`index_inputs` hold row indices into a table. No weight has more than `most_rows` rows.

    `squashes` means that some operator outputs probabilities, and `saturates` that some operator has a bounded range.
    """

    outputs: Mapping[str, OutputTraits] = field(default_factory=dict)
    index_inputs: frozenset[str] = frozenset()
    squashes: bool = True
    saturates: bool = True
    most_rows: int = 0

    def of(self, output: str) -> OutputTraits:
        return self.outputs.get(output, OutputTraits())

    def renamed(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Traits:
        return replace(
            self,
            outputs={outputs[name]: traits for name, traits in self.outputs.items() if name in outputs},
            index_inputs=frozenset(inputs[name] for name in self.index_inputs),
        )


def read_traits(path: Path, header: ModelHeader) -> Traits:
    """Read the traits from an ONNX graph. For other formats, guess them from tensor names and operator types."""
    integers = [spec for spec in header.inputs if spec.dtype in ("int16", "int32", "int64", "uint16", "uint32")]
    indices = {spec.name for spec in integers if _INDEX_NAME.search(spec.name)}
    operators = header.onnx_operators()
    if isinstance(header, OnnxHeader):
        nodes = read_wiring(path).nodes
        outputs = _wired_outputs(nodes, header)
        indices |= _looked_up(nodes, _INDEX_ARITHMETIC) & {spec.name for spec in integers}
        indices |= _looked_up(nodes, _PASSING_ON) & {spec.name for spec in header.inputs if spec.dtype == "float32"}
    else:
        filtered = any(map(_SUPPRESSING.search, header.named_operators()))
        outputs = {spec.name: OutputTraits(filtered=filtered, logits=_by_name(spec.name)) for spec in header.outputs}
        indices |= {spec.name for spec in integers if len(spec.shape or ()) > 1}
    squashes, saturates = (operators is None or any(map(kind.search, operators)) for kind in (_SQUASHING, _LIMITING))
    tables = [weight.shape[0] for weight in read_weights(path, header.format) if weight.shape] if indices else []
    return Traits(outputs, frozenset(indices), squashes, saturates, max(tables, default=0))


def final_operator(path: Path, header: ModelHeader, output: str) -> str:
    """The type of the operator that computes `output`, or nothing if the graph cannot be read."""
    nodes = read_wiring(path).nodes if isinstance(header, OnnxHeader) else ()
    return _last_operator(output, {name: node for node in nodes for name in node.outputs})


def _by_name(name: str) -> bool | None:
    return True if _LOGIT_NAME.search(name) else False if _FEATURE_NAME.search(name) else None


def _wired_outputs(nodes: Collection[Node], header: OnnxHeader) -> dict[str, OutputTraits]:
    """Trace the outputs' traits. What subgraphs and functions read is unknown, so their results count as varying."""
    opaque = {*CONTROL_FLOW, *(name.rpartition(":")[2] for name in header.functions)}
    hidden_filter = any(map(_SUPPRESSING.search, set(header.operators) - {node.op for node in nodes}))
    varying, filtered, ranked = {spec.name for spec in header.inputs}, set[str](), set[str]()
    for node in _in_order(nodes):
        if node.op == "Shape" and filtered.isdisjoint(node.inputs):
            continue
        if node.op in opaque or not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            passes_on = not filtered.isdisjoint(node.inputs) and not _MIXING.search(node.op)
            if passes_on or _FILTERING.search(node.op) or (hidden_filter and node.op in opaque):
                filtered.update(node.outputs)
            if node.op == "TopK" or not ranked.isdisjoint(node.inputs):
                ranked.update(node.outputs)
    producers, outputs = {name: node for node in nodes for name in node.outputs}, {}
    for spec in header.outputs:
        op, logits = _last_operator(spec.name, producers), _by_name(spec.name)
        outputs[spec.name] = OutputTraits(
            constant=spec.name not in varying,
            discrete=op in _DISCRETE,
            filtered=spec.name in filtered,
            ranked=spec.name in ranked,
            top_k=op == "TopK",
            logits=False if logits is None and op not in _LINEAR else logits,
        )
    return outputs


def _in_order(nodes: Collection[Node]) -> list[Node]:
    """Sort the nodes topologically, which not every exporter does."""
    producers = {name: node for node in nodes for name in node.outputs}
    sources = {node: [producers[name] for name in node.inputs if name in producers] for node in nodes}
    try:
        return list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise CorruptModelError("the model's graph has a cycle", hint="Export the model again.") from error


def _last_operator(name: str, producers: Mapping[str, Node]) -> str:
    """Return the type of the last operator that computes the value, skipping those that only pass it on."""
    node = producers.get(name)
    while node and node.op in _PASSING_ON and node.inputs:
        node = producers.get(node.inputs[0])
    return node.op if node else ""


def _looked_up(nodes: Collection[Node], through: Set[str]) -> set[str]:
    """Return the values from which lookup indices are computed using only the operators in `through`."""
    producers = {name: node for node in nodes for name in node.outputs}
    waiting = [name for node in nodes for at in _LOOKUPS.get(node.op, ()) for name in node.inputs[at : at + 1]]
    found = set(waiting)
    while waiting:
        if (producer := producers.get(waiting.pop())) and producer.op in through:
            # The other inputs of these operators only say how to arrange the first, and are not indices.
            arranges = producer.op in _PASSING_ON | {"Slice", "Split", "Expand", "Tile"}
            sources = set(producer.inputs[:1] if arranges else producer.inputs) - found
            waiting += sources
            found |= sources
    return found
