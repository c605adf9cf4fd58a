"""The wiring of an ONNX model's main graph, and its metadata, read without its weights."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from edgehaul_core.formats.binary.protobuf import Message
from edgehaul_core.formats.binary.source import open_source

# Field numbers, by message.
_MODEL_GRAPH, _MODEL_METADATA = 7, 14
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT = 1, 5, 11
_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_OP_TYPE = 1, 2, 3, 4
_TENSOR_NAME, _VALUE_NAME = 8, 1

CONTROL_FLOW = frozenset(["If", "Loop", "Scan", "SequenceMap", "BeamSearch", "GreedySearch", "Sampling"])
"""Operators that run graphs of their own."""


@dataclass(frozen=True)
class Node:
    """`label` is the name, or `OpType#index` for a node that has none. Omitted inputs and outputs are left out."""

    label: str
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Wiring:
    """`inputs` leaves out weights that are listed as inputs."""

    nodes: tuple[Node, ...]
    inputs: frozenset[str]


def read_wiring(path: Path) -> Wiring:
    nodes: list[Node] = []
    inputs, weights = set(), set()
    with open_source(path) as source:
        graph = Message(source, [(0, source.size_bytes)]).pick(_MODEL_GRAPH).message(_MODEL_GRAPH)
        for number, item in graph.each(_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT):
            if number == _GRAPH_NODE:
                nodes.append(_node(item, len(nodes)))
            elif number == _GRAPH_INPUT:
                inputs.add(item.pick(_VALUE_NAME).text(_VALUE_NAME))
            else:
                weights.add(item.pick(_TENSOR_NAME).text(_TENSOR_NAME))
    return Wiring(tuple(nodes), frozenset(inputs - weights))


def read_metadata(path: Path, key: str) -> Optional[str]:
    with open_source(path) as source:
        for _, message in Message(source, [(0, source.size_bytes)]).each(_MODEL_METADATA):
            if (entry := message.pick(_ENTRY_KEY, _ENTRY_VALUE)).text(_ENTRY_KEY) == key:
                return entry.text(_ENTRY_VALUE)
    return None


def _node(message: Message, index: int) -> Node:
    fields = message.pick(_NODE_INPUT, _NODE_OUTPUT, _NODE_NAME, _NODE_OP_TYPE)
    name, op = fields.text(_NODE_NAME), fields.text(_NODE_OP_TYPE)
    inputs, outputs = (tuple(filter(None, fields.texts(number))) for number in (_NODE_INPUT, _NODE_OUTPUT))
    return Node(name or f"{op}#{index}", name, op, inputs, outputs)
