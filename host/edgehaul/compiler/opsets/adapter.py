"""Converting one node to the next or previous version of its operator, and the general rule for most operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import AttributeProto, NodeProto, helper, numpy_helper
from onnx.defs import OpSchema

from edgehaul.compiler.graph.editor import NodeBuilder
from edgehaul.compiler.graph.names import NameGenerator
from edgehaul.compiler.graph.traversal import copy_of, input_at, remove_where, stem_of
from edgehaul.compiler.opsets.schemas import NoEquivalentError
from edgehaul.compiler.opsets.value_info import Dims, KnownValues
from edgehaul_core.tensors import Array

_ATTRIBUTE_OF_INPUT = {"constant_value": "value", "K": "k"}
"""The inputs that were renamed when they replaced an attribute. All others kept the attribute's name."""


class AdapterContext(NodeBuilder):
    """An adapter either edits `node`, after which the general rule finishes the step, or calls `replace`.

    A step converts one node by one version of its operator. The nodes that it adds belong to the resulting opset.
    """

    def __init__(self, node: NodeProto, schema: OpSchema | None, values: KnownValues, names: NameGenerator) -> None:
        super().__init__(names.fresh)
        self.node = copy_of(node)
        self.values = values
        self.replaced = False
        self._schema = schema
        self._stem = stem_of(node)

    def attribute(self, name: str, default: Any = None) -> Any:
        """Return the attribute's value, or the schema's default, or `default`. Strings are decoded."""
        found = next((attribute for attribute in self.node.attribute if attribute.name == name), None)
        if found is not None and found.ref_attr_name:
            raise NoEquivalentError(f"its {name} is set by the caller of its function")
        if found is None and self._schema and name in self._schema.attributes:
            found = self._schema.attributes[name].default_value
        return _value(found) if found is not None and found.type else default

    def set(self, name: str, value: Any) -> None:
        self.drop(name)
        self.node.attribute.append(helper.make_attribute(name, value))

    def drop(self, *names: str) -> None:
        remove_where(self.node.attribute, lambda attribute: attribute.name in names)

    def input(self, index: int) -> str:
        return input_at(self.node, index)

    def set_input(self, index: int, name: str) -> None:
        self.node.input.extend([""] * (index + 1 - len(self.node.input)))
        self.node.input[index] = name

    def constant(self, index: int) -> Array:
        value = self.values.constant(self.input(index))
        if value is None:
            raise NoEquivalentError(f"its input {self.input(index)!r} is known only at run time")
        return value

    def dims(self, index: int = 0) -> Dims:
        dims = self.values.dims(self.input(index))
        if dims is None:
            raise NoEquivalentError(f"the rank of its input {self.input(index)!r} is unknown")
        return dims

    def from_front(self, axis: int, extra: int = 0) -> int:
        """Make `axis` non-negative. It refers to the first input, or to a result with `extra` more axes."""
        return axis if axis >= 0 else axis + len(self.dims()) + extra

    def spread(self, values: Array, axes: Any, others: ArrayLike) -> Array:
        """One item for each axis of the first input: `values` on `axes`, and `others` on the rest."""
        full = np.array(np.broadcast_to(others, len(self.dims())), values.dtype)
        full[axes] = values
        return full

    def element_type(self, index: int = 0) -> int:
        kind = self.values.type(self.input(index))
        if kind is None or not kind.tensor_type.elem_type:
            raise NoEquivalentError(f"the type of its input {self.input(index)!r} is unknown")
        return kind.tensor_type.elem_type

    def dtype(self, index: int = 0) -> np.dtype[Any]:
        return helper.tensor_dtype_to_np_dtype(self.element_type(index))

    def tensor(self, value: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        with np.errstate(over="ignore"):  # Clip's float limits become infinite in float16, which means the same.
            return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node whose output is named after the converted node, and return that name."""
        return self.add_node(op_type, inputs, f"{self._stem}/{op_type}", **attributes)

    def replace(self, op_type: str, *inputs: str, **attributes: Any) -> None:
        """Replace the converted node with a new one, which takes over its name and first output."""
        self.take_over(self.node, op_type, inputs, **attributes)
        self.replaced = True


Adapter = Callable[[AdapterContext], None]


class Adapters(dict[tuple[str, int], Adapter]):
    """Adapters by operator, and by the opset in which the operator changed."""

    def at(self, opset: int, *op_types: str) -> Callable[[Adapter], Adapter]:
        def register(adapter: Adapter) -> Adapter:
            self.update({(op_type, opset): adapter for op_type in op_types})
            return adapter

        return register


def require(condition: object, reason: str) -> None:
    if not condition:
        raise NoEquivalentError(reason)


def changed_meaning(step: AdapterContext) -> None:
    raise NoEquivalentError("its inputs mean something else in the other opset")


def apply_general_rule(step: AdapterContext, source: OpSchema, target: OpSchema) -> None:
    """Move values between inputs and attributes, and drop attributes that `target` lacks if they are at their default.

    This is right wherever a new definition only added to the old one. The adapters cover the other changes.
    """
    node, known, wanted = step.node, source.attributes, target.attributes
    for index, formal in enumerate(source.inputs):
        name = _ATTRIBUTE_OF_INPUT.get(formal.name, formal.name)
        if name in wanted and name not in known and step.input(index):
            _input_to_attribute(step, index, wanted[name])
    for index, formal in enumerate(target.inputs):
        name = _ATTRIBUTE_OF_INPUT.get(formal.name, formal.name)
        if name in known and name not in wanted and any(attribute.name == name for attribute in node.attribute):
            _attribute_to_input(step, name, index, formal, target)
    for name in [attribute.name for attribute in node.attribute if attribute.name not in wanted]:
        value, default = step.attribute(name), known[name].default_value if name in known else AttributeProto()
        neutral = (name == "dilations" and set(value) <= {1}) or name == "consumed_inputs"
        require(
            neutral or (default.type and value == _value(default)),
            f"{target.name}-{target.since_version} has no {name}, and this node sets it to {value}",
        )
        step.drop(name)
    for names in (node.input, node.output):
        while names and not names[-1]:
            names.pop()


def _input_to_attribute(step: AdapterContext, index: int, attribute: OpSchema.Attribute) -> None:
    values = step.constant(index).ravel().tolist()
    if attribute.type in (OpSchema.AttrType.FLOAT, OpSchema.AttrType.FLOATS):
        exact = np.array_equal(np.array(values, np.float32), values, equal_nan=True)
        require(exact, f"its {attribute.name} does not fit a float32 attribute")
        values = [float(value) for value in values]
    if values:
        single = attribute.type in (OpSchema.AttrType.FLOAT, OpSchema.AttrType.INT)
        step.set(attribute.name, values[0] if single else values)
    step.set_input(index, "")


def _attribute_to_input(
    step: AdapterContext, name: str, index: int, formal: OpSchema.FormalParameter, target: OpSchema
) -> None:
    value = step.attribute(name)
    if formal.type_str == target.inputs[0].type_str:
        dtype: DTypeLike = step.dtype()
    else:
        dtype = np.int64 if "tensor(int64)" in formal.types else np.float32
    step.set_input(index, step.tensor([value] if formal.name == "K" else value, dtype))
    step.drop(name)


def _value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
