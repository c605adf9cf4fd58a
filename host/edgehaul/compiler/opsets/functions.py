"""Replacing a call with the body of its function: a model's own, or the one that defines a standard operator."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableSequence

from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, TypeProto, helper
from onnx.defs import OpSchema

from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import (
    copy_of,
    defined_names,
    domain_of,
    nested_nodes,
    refill,
    remove_where,
    standard_version,
    stem_of,
    subgraphs,
)
from edgehaul.compiler.graph.weightless import WeightlessModel
from edgehaul.compiler.opsets.value_info import KnownValues
from edgehaul_core.errors import CorruptModelError


def expand(
    node: NodeProto, schema: OpSchema, values: KnownValues, names: NameGenerator
) -> tuple[list[NodeProto], int] | None:
    """The nodes that define this use of a standard operator, and their opset, if onnx has them."""
    if any(attribute.ref_attr_name for attribute in node.attribute):
        return None
    # The type stubs of onnx lack these members.
    fixed, built = (getattr(schema, f"{kind}function_opset_versions") for kind in ("", "context_dependent_"))
    if built:
        types = [values.type(name) if name else TypeProto() for name in node.input]
        if None in types:
            return None
        serialized = [kind.SerializeToString() for kind in types if kind is not None]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        body = build(min(built), node.SerializeToString(), serialized)
    else:
        body = fixed and schema.get_function_with_opset_version(min(fixed))  # type: ignore[attr-defined]
    function = FunctionProto.FromString(body or b"")
    if not function.node:
        return None
    defaults = {name: formal.default_value for name, formal in schema.attributes.items() if formal.default_value.type}
    opset = standard_version(function.opset_import) or min(built or fixed)
    return _instantiate(function, node, defaults, names), opset


def inline_functions(onnx_model: OnnxModel) -> None:
    """Apply `inline_local_functions` without copying any weights."""
    weightless = WeightlessModel(onnx_model)
    inline_local_functions(weightless.model)
    weightless.commit(weightless.model)


def inline_local_functions(model: ModelProto) -> None:
    """Inline every local function. A valid function's operators mean the same in the model's opsets."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    names = NameGenerator(model)

    def inlined(nodes: Iterable[NodeProto], callers: tuple[FunctionProto, ...]) -> Iterator[NodeProto]:
        for node in nodes:
            for graph in subgraphs(node):
                refill(graph.node, list(inlined(graph.node, callers)))
            function = functions.get((node.domain, node.op_type, node.overload))
            if function is None:
                yield node
                continue
            if any(function is caller for caller in callers):
                raise CorruptModelError(f"the function {function.name} calls itself", hint="Export the model again.")
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            yield from inlined(_instantiate(function, node, defaults, names), (*callers, function))

    refill(model.graph.node, list(inlined(model.graph.node, ())))
    imported = {domain_of(entry.domain) for entry in model.opset_import}
    for entry in (entry for function in model.functions for entry in function.opset_import):
        if domain_of(entry.domain) not in imported:
            imported.add(domain_of(entry.domain))
            model.opset_import.append(entry)
    emptied = {key[0] for key in functions} - {node.domain for node in nested_nodes(model.graph.node)} - {""}
    remove_where(model.opset_import, lambda entry: entry.domain in emptied)
    del model.functions[:]


def _instantiate(
    function: FunctionProto, call: NodeProto, defaults: Mapping[str, AttributeProto], names: NameGenerator
) -> list[NodeProto]:
    stem = stem_of(call)
    attributes = {**defaults, **{attribute.name: attribute for attribute in call.attribute}}
    renamed = {"": "", **dict.fromkeys(function.input, ""), **dict(zip(function.input, call.input, strict=False))}
    passed_through = []
    for formal, actual in zip(function.output, call.output, strict=False):
        if actual and renamed.setdefault(formal, actual) != actual:
            passed_through.append(helper.make_node("Identity", [renamed[formal]], [actual]))
    nodes = [copy_of(node) for node in function.node]
    nested = list(nested_nodes(nodes))
    graphs = [graph for node in nested for graph in subgraphs(node)]
    own = {name for node in nodes for name in node.output}.union(*map(defined_names, graphs))
    renamed |= {name: names.fresh(f"{stem}/{name}") for name in sorted(own - renamed.keys())}

    def rename(values: MutableSequence[str]) -> None:
        values[:] = [renamed.get(name, name) for name in values]

    for graph in graphs:
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = renamed.get(value.name, value.name)
        for tensor in graph.initializer:
            tensor.name = renamed.get(tensor.name, tensor.name)
    for node in nested:
        rename(node.input)
        rename(node.output)
        if node.name:
            node.name = names.fresh(f"{call.name or stem}/{node.name}")
        remove_where(node.attribute, lambda own: bool(own.ref_attr_name) and own.ref_attr_name not in attributes)
        for attribute in node.attribute:
            if attribute.ref_attr_name:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
    return nodes + passed_through
