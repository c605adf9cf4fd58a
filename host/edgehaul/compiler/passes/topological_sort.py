"""Sorts the nodes topologically. The standard requires that order, but not every exporter writes it."""

from __future__ import annotations

from onnx import GraphProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult, counted
from edgehaul.compiler.graph.traversal import names_read, nested_graphs


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    count = sum(map(_sort, list(nested_graphs(onnx_model.model.graph))))
    return counted("sorted", {"graph(s)": count})


def _sort(graph: GraphProto) -> bool:
    """Move each misplaced node to just before its first reader. A cycle is left for the runtime to reject."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output}
    order: dict[int, None] = {}
    entered: set[int] = set()
    pending = list(reversed(range(len(nodes))))
    while pending:
        index = pending[-1]
        if index in entered:
            order.setdefault(pending.pop())
            continue
        entered.add(index)
        needed = {producers[name] for name in names_read(nodes[index]) if name in producers}
        pending += sorted(needed - entered, reverse=True)
    if list(order) == list(range(len(nodes))):
        return False
    places = {id(nodes[index]): place for place, index in enumerate(order)}
    graph.node.sort(key=lambda node: places[id(node)])
    return True
