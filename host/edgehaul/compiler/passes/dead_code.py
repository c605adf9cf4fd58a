"""Removing what no output depends on. Inputs stay, used or not, since callers send them."""

from __future__ import annotations

from collections import Counter

from onnx import GraphProto, ModelProto

from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult, counted
from edgehaul.compiler.graph.traversal import (
    defined_names,
    domain_of,
    names_read,
    nested_nodes,
    remove_where,
    subgraphs,
)


def run(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    removed = _prune(onnx_model.model.graph)
    removed["function"] = _prune_functions(onnx_model.model)
    return counted("removed", {f"{kind}(s)": count for kind, count in removed.items()})


def _prune(graph: GraphProto) -> Counter[str]:
    removed: Counter[str] = Counter()
    # Subgraphs go first, since their dead nodes would keep outer values alive.
    for node in graph.node:
        for inner in subgraphs(node):
            removed += _prune(inner)
    live = _live_names(graph)
    before = defined_names(graph)
    removed["node"] += remove_where(graph.node, lambda node: live.isdisjoint(node.output))
    removed["weight"] += remove_where(graph.initializer, lambda tensor: tensor.name not in live)
    removed["weight"] += remove_where(graph.sparse_initializer, lambda tensor: tensor.values.name not in live)
    gone = before - defined_names(graph)
    remove_where(graph.value_info, lambda value: value.name in gone)
    return removed


def _live_names(graph: GraphProto) -> set[str]:
    """Return the values in use. The search goes by name, because exporters do not always sort their nodes."""
    producers = {name: node for node in graph.node for name in node.output}
    pending = [value.name for value in (*graph.input, *graph.output)]
    live = set()
    while pending:
        name = pending.pop()
        live.add(name)
        if name in producers:
            pending += names_read(producers.pop(name))
    return live


def _prune_functions(model: ModelProto) -> int:
    uncalled = {(domain_of(f.domain), f.name, f.overload): f for f in model.functions}
    pending = list(nested_nodes(model.graph.node))
    while pending:
        node = pending.pop()
        function = uncalled.pop((domain_of(node.domain), node.op_type, node.overload), None)
        if function is not None:
            pending += nested_nodes(function.node)
    return remove_where(model.functions, lambda f: (domain_of(f.domain), f.name, f.overload) in uncalled)
