"""Lazy exports for packages, so that a command imports only the modules that it uses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module


def exports(
    package: str, names_by_module: Mapping[str, Sequence[str]]
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """The `__getattr__` and `__dir__` of `package`.

    Type checkers and editors cannot follow them, so the package also imports the same names under TYPE_CHECKING.
    """
    namespace = vars(sys.modules[package])
    module_of = {name: module for module, names in names_by_module.items() for name in names}

    def attribute(name: str) -> object:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}", name=name, obj=sys.modules[package])
        namespace[name] = getattr(import_module(module_of[name]), name)
        return namespace[name]

    return attribute, lambda: sorted({*namespace, *module_of})
