"""A walk over every node and stored tensor of an ONNX model, wherever it is nested."""

from __future__ import annotations

import math
import re
from collections.abc import Sized
from typing import Optional

from edgehaul_core.formats.binary.protobuf import MAX_ITEMS, Message
from edgehaul_core.formats.binary.source import BoundedReader
from edgehaul_core.formats.model import Weight
from edgehaul_core.formats.onnx.descriptors import MAX_NESTING, element_type

DEFAULT_DOMAIN = "ai.onnx"

# Field numbers, by message.
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_SPARSE_INITIALIZER = 1, 5, 15
_FUNCTION_NAME, _FUNCTION_NODE, _FUNCTION_DOMAIN, _FUNCTION_DEFAULT = 1, 7, 10, 11
_NODE_OP_TYPE, _NODE_ATTRIBUTE, _NODE_DOMAIN = 4, 5, 7
_ATTRIBUTE_TENSORS, _ATTRIBUTE_GRAPHS, _ATTRIBUTE_SPARSE_TENSORS = (5, 10), (6, 11), (22, 23)
_SPARSE_VALUES, _SPARSE_INDICES = 1, 2
_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_EXTERNAL_DATA, _TENSOR_LOCATION = 1, 2, 8, 13, 14
_TENSOR_ARRAYS = (4, 9)
_ENTRY_KEY, _ENTRY_VALUE = 1, 2

_EXTERNAL = 1


class Contents:
    """Totals over the graphs and functions added so far.

    `node_count` and `weights_listed_as_inputs` cover the main graph alone. `external_bytes` maps each
    location to the size that its file must have at least. A list of `weights` is filled with their places.
    """

    def __init__(
        self, source: BoundedReader, input_names: frozenset[str], weights: Optional[list[Weight]] = None
    ) -> None:
        self.node_count = 0
        self.weight_bytes = 0
        self.operators: set[str] = set()
        self.functions: set[str] = set()
        self.weights_listed_as_inputs: set[str] = set()
        self.external_bytes: dict[str, int] = {}
        self._source = source
        self._weights = weights
        self._input_names = input_names

    def add_graph(self, graph: Message, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise self._source.over_limit(MAX_NESTING, "levels of nested graphs")
        for number, item in graph.each(_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_SPARSE_INITIALIZER):
            if number == _GRAPH_NODE:
                self._add_node(item, depth)
                self.node_count += depth == 0
                continue
            name = self._add_tensor(item) if number == _GRAPH_INITIALIZER else self._add_sparse_tensor(item)
            if depth == 0 and name in self._input_names:
                self.weights_listed_as_inputs.add(name)

    def add_function(self, function: Message) -> None:
        fields = function.pick(_FUNCTION_NAME, _FUNCTION_DOMAIN)
        self.functions.add(qualified(fields.label(_FUNCTION_DOMAIN), fields.label(_FUNCTION_NAME)))
        for number, item in function.each(_FUNCTION_NODE, _FUNCTION_DEFAULT):
            if number == _FUNCTION_NODE:
                self._add_node(item, depth=0)
            else:
                self._add_attribute(item, depth=0)

    def _add_node(self, node: Message, depth: int) -> None:
        fields = node.pick(_NODE_OP_TYPE, _NODE_ATTRIBUTE, _NODE_DOMAIN)
        self.operators.add(qualified(fields.label(_NODE_DOMAIN), fields.label(_NODE_OP_TYPE)))
        self._require_few(self.operators, "kinds of operator")
        for attribute in fields.messages(_NODE_ATTRIBUTE):
            self._add_attribute(attribute, depth)

    def _add_attribute(self, attribute: Message, depth: int) -> None:
        for number, item in attribute.each(*_ATTRIBUTE_TENSORS, *_ATTRIBUTE_GRAPHS, *_ATTRIBUTE_SPARSE_TENSORS):
            if number in _ATTRIBUTE_TENSORS:
                self._add_tensor(item)
            elif number in _ATTRIBUTE_GRAPHS:
                self.add_graph(item, depth + 1)
            else:
                self._add_sparse_tensor(item)

    def _add_sparse_tensor(self, sparse: Message) -> str:
        fields = sparse.pick(_SPARSE_VALUES, _SPARSE_INDICES)
        name = self._add_tensor(fields.message(_SPARSE_VALUES))
        self._add_tensor(fields.message(_SPARSE_INDICES))
        return name

    def _add_tensor(self, tensor: Message) -> str:
        """Count the tensor, and return its name."""
        fields = tensor.pick(_TENSOR_DIMS, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_EXTERNAL_DATA, _TENSOR_LOCATION)
        name, dimensions = fields.text(_TENSOR_NAME), fields.dimensions(_TENSOR_DIMS)
        dtype, bits = element_type(fields.integer(_TENSOR_TYPE))
        size_bytes = (math.prod(dimensions) * bits + 7) // 8
        if min(dimensions, default=0) < 0 or size_bytes >= 2**63:
            raise self._source.corrupt(f"is damaged: weight {name!r} has the shape {dimensions}")
        self.weight_bytes += size_bytes if bits else tensor.size_bytes
        place = None
        if fields.integer(_TENSOR_LOCATION) == _EXTERNAL:
            place = self._add_external(name, fields.messages(_TENSOR_EXTERNAL_DATA), size_bytes)
        elif self._weights is not None and (array := next(tensor.scan(_TENSOR_ARRAYS), None)):
            place = ("", array.value) if array.end - array.value == size_bytes else None
        if self._weights is not None and place:
            self._weights.append(Weight(name, dtype, tuple(dimensions), place[1], size_bytes, place[0]))
        return name

    def _add_external(self, name: str, entries: list[Message], size_bytes: int) -> tuple[str, int]:
        """Returns the file and the offset."""
        pairs = (entry.pick(_ENTRY_KEY, _ENTRY_VALUE) for entry in entries)
        stated = {pair.text(_ENTRY_KEY): pair.text(_ENTRY_VALUE) for pair in pairs}
        location = stated.get("location")
        if not location:
            raise self._source.corrupt(f"is damaged: weight {name!r} is external but names no file")
        offset, length = stated.get("offset") or "0", stated.get("length") or "0"
        if not all(re.fullmatch(r"[0-9]{1,19}", number) for number in (offset, length)):
            raise self._source.corrupt(
                f"is damaged: weight {name!r} has offset {offset[:24]!r} and length {length[:24]!r}"
            )
        end = int(offset) + (int(length) or size_bytes)
        self.external_bytes[location] = max(end, self.external_bytes.get(location, 0))
        self._require_few(self.external_bytes, "external files")
        return location, int(offset)

    def _require_few(self, items: Sized, what: str) -> None:
        if len(items) > MAX_ITEMS:
            raise self._source.over_limit(MAX_ITEMS, what)


def qualified(domain: str, name: str) -> str:
    """An operator as headers spell it: `Conv`, or `domain:Op`."""
    return name if domain in ("", DEFAULT_DOMAIN) else f"{domain}:{name}"
