"""Dataclasses to messages and back, field by field, by name."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar, Union, get_args, get_origin

from google.protobuf.message import Message

from edgehaul_core.manifest import Manifest
from edgehaul_core.serialization import field_types
from edgehaul_core.tensors import Dimension
from edgehaul_core.wire import agent_pb2

M = TypeVar("M", bound=Message)
T = TypeVar("T")
_SHAPE = tuple[Dimension, ...]


def to_message(kind: type[M], record: Any) -> M:
    return kind(**to_fields(record))


def to_fields(record: Any) -> dict[str, Any]:
    """The form that a message's constructor takes for a nested message."""
    types = field_types(type(record))
    values = {name: getattr(record, name) for name in types}
    return {name: _encode(_unwrap(types[name]), value) for name, value in values.items() if value is not None}


def from_message(kind: type[T], message: Message) -> T:
    values = {}
    for name, annotation in field_types(kind).items():
        absent = get_origin(annotation) is Union and not _has(message, name, _unwrap(annotation))
        values[name] = None if absent else _decode(_unwrap(annotation), getattr(message, name))
    return kind(**values)


def _has(message: Message, name: str, kind: Any) -> bool:
    """A repeated field cannot tell empty from absent."""
    return bool(getattr(message, name)) if get_origin(kind) is tuple and kind != _SHAPE else message.HasField(name)


def _unwrap(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Union else annotation


def _encode(kind: Any, value: Any) -> Any:
    if kind is Manifest:
        return value.to_json()
    if kind == _SHAPE:
        sizes = [{"name": size} if isinstance(size, str) else {"size": size} for size in value]
        return agent_pb2.Shape(dimensions=sizes)
    if dataclasses.is_dataclass(kind):
        return to_fields(value)
    if get_origin(kind) is tuple:
        return [_encode(get_args(kind)[0], item) for item in value]
    return value


def _decode(kind: Any, value: Any) -> Any:
    if kind is Manifest:
        return Manifest.from_json(value)
    if kind == _SHAPE:
        return tuple(size.size if size.HasField("size") else size.name or None for size in value.dimensions)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return from_message(kind, value)
    if get_origin(kind) is tuple:
        return tuple(_decode(get_args(kind)[0], item) for item in value)
    return dict(value) if get_origin(kind) is dict else value
