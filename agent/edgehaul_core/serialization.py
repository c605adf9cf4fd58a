"""Frozen dataclasses as JSON data, checked against their annotations on the way in.

A later release may add a field whose default is None. It is written only when set, so an older reader still takes every
record that does not use it, and raises UnknownKeyError for one that does. Any other change takes a new schema number.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")
JSON_COPIES = 25
"""Python's objects take up to this many times the size of their JSON, as for a list of empty objects."""
UNIONS = (Union, getattr(types, "UnionType", Union))


class UnknownKeyError(ValueError):
    """The data has a key that the dataclass lacks, or another schema: a newer release has written it."""


def to_data(record: Any) -> Any:
    """Plain data for `record`. Optional fields that are unset are left out, so that adding one changes nothing."""
    if dataclasses.is_dataclass(record):
        pairs = ((field, getattr(record, field.name)) for field in dataclasses.fields(record))
        return {f.name: to_data(value) for f, value in pairs if not (value is None and f.default is None)}
    if isinstance(record, (tuple, list)):
        return [to_data(item) for item in record]
    return record


def from_data(kind: type[T], data: Any, *, skip_unknown: bool = False) -> T:
    """The inverse of `to_data`. Raises ValueError, naming the key at fault.

    `skip_unknown` is for what is only shown, and is neither obeyed nor written back.
    """
    record: T = _convert(kind, data, kind.__name__.lower(), skip_unknown)
    return record


def to_versioned(record: Any, schema: int) -> dict[str, Any]:
    return {"schema": schema, **to_data(record)}


def from_versioned(kind: type[T], data: Any, schema: int) -> T:
    """The inverse of `to_versioned`."""
    if not isinstance(data, dict) or type(data.get("schema")) is not int:
        raise ValueError("it has no schema number")
    if data["schema"] != schema:
        raise UnknownKeyError(f"its schema is {data['schema']}, not {schema}")
    return from_data(kind, {key: value for key, value in data.items() if key != "schema"})


field_types: Callable[[Any], dict[str, Any]] = functools.cache(get_type_hints)


def _convert(kind: Any, data: Any, where: str, skip_unknown: bool) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in UNIONS:
        if type(data) in arguments:
            return data
        return _convert(arguments[0], data, where, skip_unknown)
    if dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return _convert_record(kind, data, where, skip_unknown)
    if origin is tuple and isinstance(data, list):
        return tuple(_convert(arguments[0], item, f"{where}[{i}]", skip_unknown) for i, item in enumerate(data))
    if origin is dict and isinstance(data, dict):
        return {key: _convert(arguments[1], item, f"{where}.{key}", skip_unknown) for key, item in data.items()}
    if kind is Any or type(data) is kind:
        return data
    if kind is float and type(data) is int and abs(data) <= sys.float_info.max:
        return float(data)
    raise ValueError(f"{where} cannot be {data!r:.60}")


def _convert_record(kind: Any, data: dict[str, Any], where: str, skip_unknown: bool) -> Any:
    hints = field_types(kind)
    for key in data:
        if key not in hints and not skip_unknown:
            raise UnknownKeyError(f"{where} has the unknown key {key!r:.60}")
    for field in dataclasses.fields(kind):
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if required and field.name not in data:
            raise ValueError(f"{where} lacks the key {field.name!r}")
    return kind(
        **{key: _convert(hints[key], data[key], f"{where}.{key}", skip_unknown) for key in data if key in hints}
    )
