"""Facts about the Python API: the exported names, and every class that their signatures take or give."""

import dis
import inspect
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cached_property
from inspect import Parameter
from typing import Unpack, get_args, get_origin

import edgehaul
import edgehaul_client
from compatibility.surface.hints import alternatives, classes_in, field_hints, hints_of, is_ours, spelled

_PROTOCOLS = ("__enter__", "__exit__", "__iter__", "__len__", "__getitem__", "__call__")
INTERNAL = {
    "CheckPlan.can_pass",
    "InputRange.warning",
    "Manifest.model_files",
    "RunOptions.demands",
    "Sample.paths",
    "Session.title",
    "TensorSpec.buffer_shape",
    "TensorSpec.is_packed",
}
"""Properties of results that are neither recorded nor listed in docs/reference.md."""


def facts(package=edgehaul):
    return _walk_of(package).facts


def client_facts():
    """`edgehaul_client` names NumPy's types only for type checkers, so its hints are not recorded."""
    found = {f"{name}: is exported" for name in edgehaul_client.__all__}
    found |= {f"Outputs: has {name}" for name in edgehaul_client.Outputs.__annotations__}
    methods = {f"Client.{name}": member for name, member in vars(edgehaul_client.Client).items() if name[0] != "_"}
    for name, function in {"connect": edgehaul_client.connect, **methods}.items():
        parameters = inspect.signature(function).parameters.values()
        found.update(
            signature_facts(f"{name}()", {p.name: (p.kind, p.default) for p in parameters if p.name != "self"})
        )
    return found


def results():
    """The records and enumerations that are recorded and not exported, for docs/reference.md."""
    return {kind for kind, _ in _walk_of(edgehaul).seen if _is_result(kind) and kind.__name__ not in edgehaul.__all__}


def _is_result(kind):
    return is_dataclass(kind) or issubclass(kind, Enum)


def _walk_of(package):
    exported = {name: getattr(package, name) for name in package.__all__}
    walk = _Walk(exported.values())
    for name, value in exported.items():
        walk.facts.add(f"{name}: is exported")
        if inspect.isclass(value):
            walk.visit(value, built=issubclass(value, Exception))
        elif callable(value):
            walk.function(f"{name}()", value)
    return walk


def signature_facts(subject, parameters):
    """`parameters` maps names to their kind and default, which is `...` where the signature does not give it."""
    yield f"{subject}: exists"
    for position, (name, (kind, default)) in enumerate(parameters.items()):
        if kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            yield f"{subject}: takes any further {'keywords' if kind is Parameter.VAR_KEYWORD else 'arguments'}"
            continue
        if kind is not Parameter.KEYWORD_ONLY:
            yield f"{subject}: {name} is at position {position}"
        if kind is not Parameter.POSITIONAL_ONLY:
            yield f"{subject}: {name} is a keyword"
        if default is Parameter.empty:
            yield f"{subject}: {name} is required"
        elif default is not ...:
            yield f"{subject}: {name} defaults to {_shown(default)}"


class _Walk:
    """A class that callers pass in is `built` by them, so its constructor is public. A result may gain fields."""

    def __init__(self, exported):
        self.facts, self._exported, self.seen = set(), list(exported), set()

    def function(self, subject, function, *, bound=False):
        hints, parameters = hints_of(function), {}
        for each in list(inspect.signature(function).parameters.values())[bound:]:
            if each.kind is Parameter.VAR_KEYWORD and get_origin(hints.get(each.name)) is Unpack:
                (keywords,) = get_args(hints[each.name])
                for name, hint in field_hints(keywords).items():
                    needed = name in keywords.__required_keys__
                    parameters[name], hints[name] = (Parameter.KEYWORD_ONLY, Parameter.empty if needed else ...), hint
            elif not each.name.startswith("_"):
                parameters[each.name] = (each.kind, each.default)
        self.facts.update(signature_facts(subject, parameters))
        for name in parameters.keys() & hints.keys():
            self._taken(hints[name])
        if "return" in hints and not function.__name__.startswith("__"):
            self._given(f"{subject}: returns", hints["return"])

    def visit(self, kind, *, built):
        if (kind, built) in self.seen:
            return
        self.seen.add((kind, built))
        for base in kind.__mro__[1:-1]:
            if base in self._exported or base.__module__ == "builtins":
                self.facts.add(f"{kind.__name__}: derives from {base.__name__}")
        self._fields(kind)
        if kind not in self._exported:
            self._members(kind, methods=False)
        elif not kind.__name__.endswith("Options"):  # Of options, only the fields are public.
            self._members(kind, methods=True)
        if built:
            self._constructor(kind)
        for variant in filter(is_ours, kind.__subclasses__()) if is_dataclass(kind) else ():
            self.visit(variant, built=False)

    def _fields(self, kind):
        for field, hint in field_hints(kind).items():
            # An option that takes files may take arrays too, which each NumPy spells in its own way.
            if "PathLike" in spelled(hint):
                self.facts.add(f"{kind.__name__}: has {field}")
            else:
                self._given(f"{kind.__name__}: has {field}, of type", hint)
        if issubclass(kind, Enum):
            self.facts.update(f"{kind.__name__}: has {member.name} = {member.value!r}" for member in kind)
        elif not is_dataclass(kind) and inspect.isfunction(kind.__init__):
            self.facts.update(f"{kind.__name__}: has {attribute}" for attribute in _assigned(kind.__init__))

    def _members(self, kind, *, methods):
        """Its properties, and perhaps its methods, less those of an exported base."""
        for name, member in inspect.getmembers_static(kind):
            inherited = any(base in self._exported and name in vars(base) for base in kind.__mro__[1:])
            private = (name.startswith("_") and name not in _PROTOCOLS) or f"{kind.__name__}.{name}" in INTERNAL
            if inherited or private:
                continue
            function = getattr(member, "__func__", member)
            if isinstance(member, property | cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                self._given(f"{kind.__name__}: has {name}, of type", hints_of(getter)["return"])
            elif methods and inspect.isfunction(function) and function.__module__.startswith("edgehaul"):
                self.function(f"{kind.__name__}.{name}()", function, bound=not isinstance(member, staticmethod))

    def _constructor(self, kind):
        subject = f"{kind.__name__}()"
        if is_dataclass(kind):
            kinds = {False: Parameter.POSITIONAL_OR_KEYWORD, True: Parameter.KEYWORD_ONLY}
            taken = sorted((field for field in fields(kind) if field.init), key=lambda field: field.kw_only)
            self.facts.update(signature_facts(subject, {f.name: (kinds[f.kw_only], _default(f)) for f in taken}))
            for hint in field_hints(kind).values():
                self._taken(hint)
        elif inspect.isfunction(kind.__init__) and not hasattr(kind, "__enter__"):  # A handle comes from a function.
            self.function(subject, kind.__init__, bound=True)

    def _taken(self, hint):
        for option in alternatives(hint):
            for kind in classes_in(option):
                if get_origin(option) is Callable:
                    self.visit(kind, built=False)
                elif kind in self._exported:
                    self.visit(kind, built=True)

    def _given(self, statement, hint):
        self.facts.add(f"{statement} {spelled(hint)}")
        for kind in classes_in(hint):
            self.visit(kind, built=False)


def _assigned(initializer):
    """The public attributes that it sets."""
    stores = (each.argval for each in dis.get_instructions(initializer) if each.opname == "STORE_ATTR")
    return [name for name in stores if not name.startswith("_")]


def _default(field):
    if field.default_factory is not MISSING:
        return field.default_factory()
    return Parameter.empty if field.default is MISSING else field.default


def _shown(default):
    if is_dataclass(default):
        changed = [field.name for field in fields(default) if getattr(default, field.name) != _default(field)]
        return f"{type(default).__name__}({', '.join(f'{name}={getattr(default, name)!r}' for name in changed)})"
    return "a function" if callable(default) else repr(default)
