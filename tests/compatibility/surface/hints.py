"""The product's annotations, read in the same way on every Python and NumPy."""

import ast
import inspect
import sys
from functools import cache
from types import NoneType, UnionType
from typing import ClassVar, Union, get_args, get_origin, get_type_hints


def is_ours(kind):
    return inspect.isclass(kind) and not get_origin(kind) and kind.__module__.startswith("edgehaul")


def alternatives(hint):
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def classes_in(hint):
    """Those of the product."""
    if is_ours(origin := get_origin(hint) or hint):
        yield origin
    for argument in hint if isinstance(hint, list) else get_args(hint):
        yield from classes_in(argument)


def hints_of(function):
    return get_type_hints(function, _names_in(inspect.unwrap(function).__module__))


@cache
def field_hints(record):
    """Of the public fields that a class declares."""
    names = {}
    for base in filter(is_ours, reversed(record.__mro__)):
        names |= _names_in(base.__module__)
    hints = get_type_hints(record, names, {})
    return {name: hint for name, hint in hints.items() if not name.startswith("_") and get_origin(hint) is not ClassVar}


def spelled(hint):
    origin = get_origin(hint) or hint
    if origin in (Union, UnionType):
        return " | ".join(sorted(map(spelled, get_args(hint)), key=lambda name: (name == "None", name)))
    if isinstance(hint, list):
        return f"[{', '.join(map(spelled, hint))}]"
    if getattr(origin, "__module__", "").startswith("numpy"):
        return "ndarray"
    name = "None" if hint is NoneType else "..." if hint is ... else getattr(origin, "__name__", repr(hint))
    return f"{name}[{', '.join(map(spelled, get_args(hint)))}]" if get_args(hint) else name


@cache
def _names_in(module_name):
    """With those that it imports only for type checkers."""
    module = sys.modules[module_name]
    names = dict(vars(module))
    for node in ast.parse(inspect.getsource(module)).body if "TYPE_CHECKING" in names else ():
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module.__file__, "exec"), names)
    return names
