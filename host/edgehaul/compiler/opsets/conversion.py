"""One attempt to convert every node of a weightless model to one opset."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper
from onnx.defs import OpSchema

from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import (
    all_imports,
    allow_free_weights,
    copy_of,
    defined_names,
    domain_of,
    is_standard,
    label_of,
    names_read,
    refill,
    remove_where,
    standard_version,
    subgraphs,
)
from edgehaul.compiler.graph.weightless import WeightlessModel
from edgehaul.compiler.opsets.adapter import Adapter, AdapterContext, apply_general_rule, require
from edgehaul.compiler.opsets.downgrade import DOWN
from edgehaul.compiler.opsets.downgrade.control_flow import require_equal_branches
from edgehaul.compiler.opsets.functions import expand
from edgehaul.compiler.opsets.schemas import NoEquivalentError, following, require_signature, schema_at
from edgehaul.compiler.opsets.upgrade import UP, image_scaler
from edgehaul.compiler.opsets.value_info import KnownValues

_INTEGER_CONSTANTS_OPSET = 9
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


class BlockedError(Exception):
    """Names the node of the source that stopped an attempt, and the reason."""


class OpsetConversion:
    """Converts a copy of `source` into `model`, or raises BlockedError. `typed` is `source` with inferred shapes."""

    def __init__(self, weightless: WeightlessModel, source: ModelProto, typed: ModelProto, opset: int) -> None:
        self.model = model = copy_of(source)
        self.rewritten: Counter[str] = Counter()
        self._load = weightless.loaded
        self._opset = opset
        self._names = NameGenerator(model)
        self._ir_version = model.ir_version
        if (version := standard_version(model.opset_import)) is not None:
            self._graph(model.graph, typed.graph, version, None)
        for function in model.functions:
            if (version := standard_version(function.opset_import)) is not None:
                nodes = self._body(function.node, function.node, function.output, version, KnownValues(self._load))
                if any(map(self._needs_initializer, nodes)):
                    raise BlockedError(f"the function {function.name} holds integer constants")
                refill(function.node, nodes)
        for entry in all_imports(model):
            if not domain_of(entry.domain):
                entry.version = opset

    def _graph(self, graph: GraphProto, typed: GraphProto, version: int, outer: KnownValues | None) -> None:
        values = KnownValues(self._load, outer)
        values.declare(typed, self._ir_version)
        outputs, before = [value.name for value in graph.output], defined_names(graph)
        nodes = self._body(graph.node, typed.node, outputs, version, values)
        unread = values.read.difference(outputs, (value.name for value in graph.input), *map(names_read, nodes))
        remove_where(graph.initializer, lambda tensor: tensor.name in unread)
        for node in filter(self._needs_initializer, nodes):
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
            allow_free_weights(self.model)
        refill(graph.node, [node for node in nodes if not self._needs_initializer(node)])
        gone = before - defined_names(graph)
        remove_where(graph.value_info, lambda value: value.name in gone)
        if self._opset < 14 <= version:
            _declare_reshaped_ranks(graph, values)

    def _needs_initializer(self, node: NodeProto) -> bool:
        too_old = self._opset < _INTEGER_CONSTANTS_OPSET and node.op_type == "Constant" and is_standard(node)
        return too_old and node.attribute[0].t.data_type not in _FLOATS

    def _body(
        self,
        nodes: Sequence[NodeProto],
        typed: Sequence[NodeProto],
        outputs: Sequence[str],
        version: int,
        values: KnownValues,
    ) -> list[NodeProto]:
        values.read = set(outputs).union(*map(names_read, nodes))
        unread_before = {name for node in nodes for name in node.output if name} - values.read
        converted = []
        for node, twin in zip(nodes, typed, strict=True):
            for graph, typed_graph in zip(subgraphs(node), subgraphs(twin), strict=True):
                self._graph(graph, typed_graph, version, values)
            try:
                if node.op_type == "If" and self._opset < 11 <= version:
                    require_equal_branches(twin)
                result = self._node(node, version, values)
            except NoEquivalentError as error:
                raise BlockedError(f"the {node.op_type} node {label_of(node)!r} has no equivalent: {error}") from error
            if node.op_type != "Constant" and result != [node]:
                self.rewritten[node.op_type] += 1
            converted += result
        # Drop the nodes that only fed an input that has become an attribute, and unused parts of function bodies.
        needed, kept = unread_before.union(outputs), []
        for node in reversed(converted):
            if needed.intersection(node.output) or not any(node.output):
                needed |= names_read(node)
                kept.append(node)
        return kept[::-1]

    def _node(self, node: NodeProto, version: int, values: KnownValues) -> list[NodeProto]:
        """Convert a node of opset `version` to nodes of the wanted opset. Its subgraphs are already converted."""
        if not is_standard(node):
            return [node]
        values.note(node, version)
        schema = schema_at(node.op_type, version)
        if schema is None:
            return self._undefined(node, version, values)
        if schema.since_version > self._opset:
            changed, direction, reached = schema.since_version, DOWN, schema.since_version - 1
            target = schema_at(node.op_type, reached)
        elif target := following(schema, self._opset):
            changed, direction, reached = target.since_version, UP, target.since_version
        else:
            return [node]
        adapter = direction.get((node.op_type, changed))
        if adapter is None and schema_at(node.op_type, self._opset) is None:
            # Expand the node's own function body. An earlier version of the operator would need expanding too.
            with suppress(NoEquivalentError):
                return self._expanded(node, schema, values)
        try:
            return self._each(self._step(node, schema, target, adapter, values), reached, values)
        except NoEquivalentError as error:
            try:
                return self._expanded(node, schema, values)
            except NoEquivalentError as inner:
                raise NoEquivalentError(f"{error}{inner}") from inner

    def _step(
        self, node: NodeProto, schema: OpSchema, target: OpSchema | None, adapter: Adapter | None, values: KnownValues
    ) -> list[NodeProto]:
        step = AdapterContext(node, schema, values, self._names)
        try:
            if adapter:
                adapter(step)
            if step.replaced:
                return step.nodes
            if target is None or target.deprecated:
                raise NoEquivalentError(f"opset {self._opset} has no {node.op_type}")
            apply_general_rule(step, schema, target)
        except (IndexError, ValueError, TypeError) as error:
            raise NoEquivalentError(f"its attributes or inputs are not valid ({error})") from error
        if node.op_type != "Constant" or target.since_version >= _INTEGER_CONSTANTS_OPSET:
            require_signature(step.node, target, values.type)
        return [*step.nodes, step.node]

    def _expanded(self, node: NodeProto, schema: OpSchema, values: KnownValues) -> list[NodeProto]:
        """Convert the operator's function body instead. A NoEquivalentError holds a suffix for the caller's reason."""
        expansion = expand(node, schema, values, self._names)
        if expansion is None:
            raise NoEquivalentError("")
        nodes, version = expansion
        values.read.update(*map(names_read, nodes))
        try:
            if not any(subgraphs(node)):
                for graph in (graph for inner in nodes for graph in subgraphs(inner)):
                    self._graph(graph, copy_of(graph), version, values)
            return self._each(nodes, version, values, checked=True)
        except (NoEquivalentError, BlockedError) as error:
            nested = str(error).rpartition("in its definition, ")[2]
            raise NoEquivalentError(f"; in its definition, {nested}") from error

    def _each(
        self, nodes: list[NodeProto], version: int, values: KnownValues, *, checked: bool = False
    ) -> list[NodeProto]:
        converted = []
        for node in nodes:
            converted += self._node(node, version, values)
            schema = schema_at(node.op_type, version)
            if schema and node.op_type != "Constant" and (checked or len(nodes) > 1):
                require_signature(node, schema, values.type)
        return converted

    def _undefined(self, node: NodeProto, version: int, values: KnownValues) -> list[NodeProto]:
        """ONNX Runtime accepts LayerNormalization and ImageScaler in the standard domain of any opset."""
        if node.op_type == "LayerNormalization":
            return self._node(node, 17, values)
        require(node.op_type == "ImageScaler", f"opset {version} does not define it")
        step = AdapterContext(node, None, values, self._names)
        image_scaler(step)
        return self._each(step.nodes, 9, values)


def _declare_reshaped_ranks(graph: GraphProto, values: KnownValues) -> None:
    """Before opset 14, no rank is inferred from a computed shape, and ONNX Runtime's Scan fails without ranks."""
    declared = {value.name for value in (*graph.value_info, *graph.output)}
    for node in graph.node:
        if node.op_type == "Reshape" and is_standard(node) and node.output[0] not in declared:
            kind, length = values.type(node.input[0]), values.dims(node.input[-1])
            if kind is not None and kind.tensor_type.elem_type and length and length[0]:
                rank_only = [None] * length[0]
                graph.value_info.append(
                    helper.make_tensor_value_info(node.output[0], kind.tensor_type.elem_type, rank_only)
                )
