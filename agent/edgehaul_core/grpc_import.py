"""Imports gRPC in less memory and time, for the agent and for the command line."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any


def import_synchronous_grpc() -> None:
    """Import gRPC without its asynchronous API, which imports asyncio and ssl and which Edgehaul never uses."""
    postponed = [_Postponed(name) for name in ("asyncio", "grpc.aio") if name not in sys.modules]
    sys.modules.update({module.__name__: module for module in postponed})
    try:
        importlib.import_module("grpc")
    finally:
        for module in postponed:
            module.step_aside()


class _Postponed(ModuleType):
    """A placeholder that imports the real module on first use, in case some release of gRPC needs it.

    importlib's LazyLoader does not work here: an `import` statement reads the module's `__spec__`, which would load it.
    """

    def step_aside(self) -> None:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self.step_aside()
        return getattr(importlib.import_module(self.__name__), name)
