"""Facts about a JSON document: the path and the type of each key.

A run shows only what this machine has: no GPU, no sensor, null where another has text. So where an object holds every
field of one of the product's dataclasses, with values that fit, the types of those keys and of all below them come
from its annotations. Other keys are taken as they were seen, but a null shows only that the key exists.
"""

import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from enum import EnumType
from functools import cache
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import edgehaul
import edgehaul_core
from compatibility.surface.hints import alternatives, field_hints, is_ours

_SCALARS = {NoneType: "null", bool: "boolean", int: "integer", float: "number", str: "string"}
_FEWEST_FIELDS = 3
"""Of a dataclass that is only part of an object. Fewer would match by chance."""


def facts(subject, document):
    return {f"{subject}: {path.removeprefix('.')} is {kind}" for path, kind in _seen("", document) if path}


def _seen(path, value):
    if isinstance(value, dict):
        yield path, "object"
        known = _fields_matching(value)
        for key, item in value.items():
            yield from _declared(f"{path}.{key}", known[key]) if key in known else _seen(f"{path}.{key}", item)
    elif isinstance(value, list):
        yield path, "array"
        # A list of warnings is empty in one run and not in the next, so its words make no fact.
        for item in value:
            yield from _seen(f"{path}[]", item) if isinstance(item, dict) else ()
    elif value is None:
        yield path, "anything"
    else:
        yield path, "number" if type(value) is int else _SCALARS[type(value)]


def _declared(path, hint, within=()):
    yield path, " or ".join(sorted({_kind(option) for option in alternatives(hint)}))
    for option in alternatives(hint):
        if is_dataclass(option) and option not in within:
            for key, inner in _shown_fields(option).items():
                yield from _declared(f"{path}.{key}", inner, (*within, option))
        elif _kind(option) == "object" and get_args(option):
            yield from _declared(f"{path}.*", get_args(option)[1], within)
        elif _kind(option) == "array" and get_args(option):
            yield from _declared(f"{path}[]", get_args(option)[0], within)


def _kind(hint):
    origin = get_origin(hint) or hint
    if is_dataclass(hint) or origin in (dict, Mapping):
        return "object"
    if origin in (tuple, list, Sequence):
        return "array"
    if origin is Literal or isinstance(hint, EnumType):
        return "string"
    return "anything" if hint is Any else _SCALARS.get(hint, "no JSON")


def _fits(value, hint):
    return any(_fits_one(value, option) for option in alternatives(hint))


def _fits_one(value, hint):
    kind, arguments = _kind(hint), get_args(hint) or (Any, Any)
    if is_dataclass(hint):
        return isinstance(value, dict) and all(
            k in value and _fits(value[k], h) for k, h in _shown_fields(hint).items()
        )
    if kind == "object":
        return isinstance(value, dict) and all(_fits(item, arguments[1]) for item in value.values())
    if kind == "array":
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    return kind in ("anything", _SCALARS.get(type(value))) or (kind == "number" and type(value) is int)


def _fields_matching(value):
    for names, record in _records():
        enough = len(names) >= _FEWEST_FIELDS or len(names) == len(value)
        if enough and names <= value.keys() and _fits_one(value, record):
            return _shown_fields(record)
    return {}


def _shown_fields(record):
    """Raw samples and secrets are kept out of a record's repr, and out of its JSON."""
    hints = field_hints(record)
    return {field.name: hints[field.name] for field in fields(record) if field.repr and field.name in hints}


@cache
def _records():
    """Every dataclass of the host and the core with the names of its fields, the largest first."""
    found = set()
    for package in (edgehaul, edgehaul_core):
        for _, name, _ in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not name.endswith(("__main__", "_pb2")) and ".runtimes." not in name:  # Those may need an extra.
                found.update(filter(is_dataclass, filter(is_ours, vars(importlib.import_module(name)).values())))
    named = [({field.name for field in fields(record) if field.repr}, record) for record in found]
    return sorted(named, key=lambda pair: (-len(pair[0]), pair[1].__name__, pair[1].__module__))
