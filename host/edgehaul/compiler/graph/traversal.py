"""Traverses a model. Control-flow nodes hold nested graphs, which read outer values by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableSequence, Sequence
from typing import Any, TypeVar

from onnx import GraphProto, ModelProto, NodeProto, OperatorSetIdProto, SparseTensorProto, TensorProto, helper

_Item = TypeVar("_Item")

FREE_WEIGHTS_IR_VERSION = 4
"""Before this version, every initializer had to be listed as an input too."""


def allow_free_weights(model: ModelProto) -> None:
    """Raise the IR version, if necessary, so that initializers need not be inputs."""
    model.ir_version = max(model.ir_version, FREE_WEIGHTS_IR_VERSION)


def domain_of(name: str) -> str:
    """Normalize a domain name: the standard domain is spelled "ai.onnx" or "", and becomes ""."""
    return "" if name == "ai.onnx" else name


def is_standard(node: NodeProto) -> bool:
    return not domain_of(node.domain)


def standard_version(imports: Iterable[OperatorSetIdProto]) -> int | None:
    return next((opset.version for opset in imports if not domain_of(opset.domain)), None)


def all_imports(model: ModelProto) -> list[OperatorSetIdProto]:
    """The opset imports of the model, then those of its local functions."""
    return [*model.opset_import, *(entry for function in model.functions for entry in function.opset_import)]


def standard_opset(model: ModelProto) -> int:
    """The version of the standard operator set; 0 if the model imports none."""
    return standard_version(model.opset_import) or 0


def stem_of(node: NodeProto) -> str:
    """The node's first output, or else its operator."""
    return next(filter(None, node.output), node.op_type)


def label_of(node: NodeProto) -> str:
    """The node's name for use in messages."""
    return node.name or stem_of(node)


def attribute_of(node: NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


def input_at(node: NodeProto, index: int) -> str:
    """The name of an optional input; empty if it is left out."""
    return node.input[index] if index < len(node.input) else ""


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """`nodes`, and those of their subgraphs at any depth."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def nested_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """`graph`, and its subgraphs at any depth."""
    yield graph
    for node in nested_nodes(graph.node):
        yield from subgraphs(node)


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    """Every node, those of local functions included."""
    yield from nested_nodes(model.graph.node)
    for function in model.functions:
        yield from nested_nodes(function.node)


def all_graphs(model: ModelProto) -> Iterator[GraphProto]:
    """Every graph, the subgraphs of local functions included."""
    yield model.graph
    for node in all_nodes(model):
        yield from subgraphs(node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every tensor that the model stores, as an initializer or as an attribute."""
    nodes = list(all_nodes(model))
    attributes = [attribute for node in nodes for attribute in node.attribute]
    attributes += [attribute for function in model.functions for attribute in function.attribute_proto]
    sparse: list[SparseTensorProto] = []
    for graph in (model.graph, *(graph for node in nodes for graph in subgraphs(node))):
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("sparse_tensor"):
            sparse.append(attribute.sparse_tensor)
        yield from attribute.tensors
        sparse += attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def count_nodes(model: ModelProto) -> int:
    """Count the nodes, except Constant nodes, which are just weights."""
    return sum(node.op_type != "Constant" for node in all_nodes(model))


def weight_names(graph: GraphProto) -> set[str]:
    return {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}


def defined_names(graph: GraphProto) -> set[str]:
    """The values that belong to `graph` itself."""
    computed = {name for node in graph.node for name in node.output}
    return computed | weight_names(graph) | {value.name for value in graph.input}


def names_read(node: NodeProto) -> set[str]:
    """The node's inputs, and the outer values that its subgraphs read."""
    names = set(node.input)
    for graph in subgraphs(node):
        names |= count_readers(graph).keys() - defined_names(graph)
    return names - {""}


def count_readers(graph: GraphProto) -> Counter[str]:
    """For each value, how many of the graph's nodes and outputs read it."""
    readers = Counter(value.name for value in graph.output)
    for node in graph.node:
        readers.update(names_read(node))
    return readers


def rename_reads(node: NodeProto, names: Mapping[str, str]) -> None:
    """Make the node, and its subgraphs where they read an outer value, read `names[old]` for `old`."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for graph in subgraphs(node):
        own = defined_names(graph)
        outer = {old: new for old, new in names.items() if old not in own}
        for inner in graph.node:
            rename_reads(inner, outer)
        for value in graph.output:
            value.name = outer.get(value.name, value.name)


def remove_where(items: MutableSequence[_Item], unwanted: Callable[[_Item], bool]) -> int:
    """Remove items in place, without copying weights, and return how many were removed."""
    indices = [index for index, item in enumerate(items) if unwanted(item)]
    for index in reversed(indices):
        del items[index]
    return len(indices)


def copy_of(message: _Item) -> _Item:
    copy = type(message)()
    copy.CopyFrom(message)  # type: ignore[attr-defined]
    return copy


def refill(items: MutableSequence[_Item], new: Sequence[_Item]) -> None:
    """Replace the contents of a repeated field. Unlike `extend`, this serializes nothing."""
    new = list(new)
    del items[:]
    for item in new:
        items.add().CopyFrom(item)  # type: ignore[attr-defined]
