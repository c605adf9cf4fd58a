"""Keeps Typer from importing Pydantic, a quarter of a short command's time, for values that need no conversion."""

from __future__ import annotations

from types import MethodType
from typing import Any


def skip_needless_conversions(command: Any, context: Any) -> None:
    """Only the versions of Typer that use Pydantic have `get_runtime_param`."""
    for parameter in command.get_params(context):
        if isinstance(getattr(parameter, "get_runtime_param", None), MethodType):
            parameter.get_runtime_param = _Converter(parameter)


class _Converter:
    """Stands for both `get_runtime_param` and its result, and builds the real converter only on demand."""

    def __init__(self, parameter: Any) -> None:
        self._parameter, self._real = parameter, parameter.get_runtime_param

    def __call__(self) -> _Converter:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real(), name)

    def coerce(self, value: Any, *arguments: Any, **keywords: Any) -> Any:
        parameter = self._parameter
        if value is None:
            return () if parameter.multiple or parameter.nargs == -1 else None
        if parameter.type_descriptor.annotation in (str, list[str]):
            return value
        return self._real().coerce(value, *arguments, **keywords)
