"""What a model's graph says about its inputs and outputs, which their values alone do not show."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgehaul_core.headers import ModelHeader, OnnxHeader, OrtHeader, TfliteHeader
from edgehaul_core.headers.onnx.graph import CONTROL_FLOW, Node, read_wiring

REARRANGING = frozenset(["Identity", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"])
_PASSING_ON = REARRANGING | {"Cast", "QuantizeLinear", "DequantizeLinear"}
_SELECTING = re.compile(r"TopK|NonMaxSuppression|NMS|NonZero|Compress|Detection_PostProcess")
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
    """A `constant` output does not depend on the inputs' values. A `discrete` one holds labels, whatever its type.

    A `selected` one lists entries that the model picked, and a `top_k` one does so along its last axis.
    `logits` is True or False where the model tells whether the last axis scores classes.
    """

    constant: bool = False
    discrete: bool = False
    selected: bool = False
    top_k: bool = False
    logits: bool | None = None


@dataclass(frozen=True)
class Traits:
    """`index_inputs` pick rows of a table.

    A model that `squashes` has an operator for probabilities, and one that `saturates` has one with limits.
    """

    outputs: Mapping[str, OutputTraits] = field(default_factory=dict)
    index_inputs: frozenset[str] = frozenset()
    squashes: bool = True
    saturates: bool = True

    def of(self, output: str) -> OutputTraits:
        return self.outputs.get(output, OutputTraits())

    def renamed(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> Traits:
        return replace(
            self,
            outputs={outputs[name]: traits for name, traits in self.outputs.items() if name in outputs},
            index_inputs=frozenset(inputs[name] for name in self.index_inputs),
        )


def read_traits(path: Path, header: ModelHeader) -> Traits:
    """Only an ONNX model shows its wiring. Of another, the names and the kinds of operator must do."""
    integers = [spec for spec in header.inputs if spec.dtype in ("int16", "int32", "int64", "uint16", "uint32")]
    indices = {spec.name for spec in integers if _INDEX_NAME.search(spec.name)}
    operators = header.operators if isinstance(header, OnnxHeader | OrtHeader) else None
    if isinstance(header, OnnxHeader):
        nodes = read_wiring(path).nodes
        outputs = _wired_outputs(nodes, header)
        indices |= _looked_up(nodes) & {spec.name for spec in integers}
    else:
        known = header.custom_operators if isinstance(header, TfliteHeader) else operators or ()
        selected = any(map(_SELECTING.search, known))
        outputs = {spec.name: OutputTraits(selected=selected, logits=_by_name(spec.name)) for spec in header.outputs}
        indices |= {spec.name for spec in integers if len(spec.shape or ()) > 1}
    squashes, saturates = (operators is None or any(map(kind.search, operators)) for kind in (_SQUASHING, _LIMITING))
    return Traits(outputs, frozenset(indices), squashes, saturates)


def _by_name(name: str) -> bool | None:
    return True if _LOGIT_NAME.search(name) else False if _FEATURE_NAME.search(name) else None


def _wired_outputs(nodes: Collection[Node], header: OnnxHeader) -> dict[str, OutputTraits]:
    makers = {name: node for node in nodes for name in node.outputs}
    hidden_selection = any(map(_SELECTING.search, set(header.operators) - {node.op for node in nodes}))
    outputs = {}
    for spec in header.outputs:
        names, operators = _ancestry(spec.name, makers)
        last = makers.get(spec.name)
        while last and last.op in _PASSING_ON and last.inputs:
            last = makers.get(last.inputs[0])
        op, opaque = last.op if last else "", not operators.isdisjoint({*CONTROL_FLOW, *header.functions})
        logits = _by_name(spec.name)
        outputs[spec.name] = OutputTraits(
            constant=not opaque and names.isdisjoint(each.name for each in header.inputs),
            discrete=op in _DISCRETE,
            selected=any(map(_SELECTING.search, operators)) or (opaque and hidden_selection),
            top_k=op == "TopK",
            logits=False if logits is None and op not in _LINEAR else logits,
        )
    return outputs


def _ancestry(name: str, makers: Mapping[str, Node]) -> tuple[set[str], set[str]]:
    """The values that `name` is computed from, and the operators on the way. A shape is no value."""
    names, operators, waiting = {name}, set(), [name]
    while waiting:
        if (node := makers.get(waiting.pop())) and node.op != "Shape":
            operators.add(node.op)
            waiting += set(node.inputs) - names
            names.update(node.inputs)
    return names, operators


def _looked_up(nodes: Collection[Node]) -> set[str]:
    makers = {name: node for node in nodes for name in node.outputs}
    found = set()
    for node in nodes:
        for position in _LOOKUPS.get(node.op, ()):
            for name in node.inputs[position : position + 1]:
                while (maker := makers.get(name)) and maker.op in _PASSING_ON | {"Slice", "Split", "Gather", "Add"}:
                    name = maker.inputs[0]
                found.add(name)
    return found
