"""Naming the values and nodes that a rewrite adds."""

from __future__ import annotations

from collections import Counter

from onnx import ModelProto

from edgehaul.compiler.graph.traversal import all_graphs, defined_names


class NameGenerator:
    """Generates names that no value or node in the model's graphs uses, nor any value in its functions."""

    def __init__(self, model: ModelProto, first_suffix: int = 2) -> None:
        self._taken: set[str] = set()
        for graph in all_graphs(model):
            self._taken |= defined_names(graph)
            self._taken.update(item.name for items in (graph.node, graph.value_info) for item in items)
        for function in model.functions:
            self._taken.update(function.input, *(node.output for node in function.node))
        self._first_suffix = first_suffix
        self._tries: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        """`hint`, with a number after it if it is taken."""
        name = hint
        while name in self._taken:
            name = f"{hint}_{self._first_suffix + self._tries[hint]}"
            self._tries[hint] += 1
        self._taken.add(name)
        return name
