"""Look-ups in onnx's table of operator definitions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from onnx import NodeProto, TensorProto, TypeProto, defs
from onnx.defs import OpSchema


class NoEquivalentError(Exception):
    """Why one node cannot be converted. The converter tries another way, or reports it."""


@cache
def schema_at(op_type: str, opset: int, domain: str = "") -> OpSchema | None:
    """The definition in force at `opset`, which may be a deprecated one."""
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):  # TypeError is raised for an opset beyond 32 bits.
        return None


def following(schema: OpSchema, opset: int) -> OpSchema | None:
    """Return the operator's next definition, or None if there is none up to `opset`."""
    later = (schema_at(schema.name, version) for version in range(schema.since_version + 1, opset + 1))
    return next((other for other in later if other and other.since_version > schema.since_version), None)


def type_name(kind: TypeProto | None) -> str | None:
    """The type as schemas spell it, if it is known."""
    if kind is None:
        return None
    if kind.tensor_type.elem_type:
        return f"tensor({TensorProto.DataType.Name(kind.tensor_type.elem_type).lower()})"
    for field, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if kind.HasField(field) and (inner := type_name(getattr(kind, field).elem_type)):
            return f"{word}({inner})"
    return None


def require_signature(node: NodeProto, schema: OpSchema, type_of: Callable[[str], TypeProto | None]) -> None:
    """Raises NoEquivalentError unless `schema` takes the node's values. Unknown types pass."""
    older = f"{schema.name}-{schema.since_version}"
    bound: dict[str, str] = {}
    for names, formals, word in ((node.input, schema.inputs, "input"), (node.output, schema.outputs, "output")):
        for name, formal in _pairs(names, formals):
            if formal is None:
                raise NoEquivalentError(f"{older} has no place for its {word} {name!r}")
            if not name and formal.option == OpSchema.FormalParameterOption.Single:
                raise NoEquivalentError(f"{older} needs the {word} {formal.name}")
            if not (kind := type_name(type_of(name))):
                continue
            if kind not in formal.types:
                raise NoEquivalentError(f"{older} does not take {kind} as {formal.name}")
            if formal.is_homogeneous and bound.setdefault(formal.type_str, kind) != kind:
                raise NoEquivalentError(f"{older} cannot mix {bound[formal.type_str]} and {kind}")
    given = {attribute.name for attribute in node.attribute}
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in given:
            raise NoEquivalentError(f"{older} needs the attribute {name}")


def _pairs(
    names: Sequence[str], formals: Sequence[OpSchema.FormalParameter]
) -> Iterator[tuple[str, OpSchema.FormalParameter | None]]:
    rest = formals[-1] if formals and formals[-1].option == OpSchema.FormalParameterOption.Variadic else None
    for index in range(max(len(names), len(formals))):
        yield names[index] if index < len(names) else "", formals[index] if index < len(formals) else rest
