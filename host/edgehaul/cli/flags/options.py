"""Turns declared options into a command's flags."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

import typer

from edgehaul_core.options import Option, options_of, plain_type


@dataclass(frozen=True, eq=False)
class Flags:
    """Marks a command's parameter, as in `Annotated[T, Flags(...)]`, as standing for one flag for each option.

    `build` makes the parameter's value from the parsed values of the flags that were given, by field name.
    """

    options: Sequence[Option]
    build: Callable[[dict[str, Any]], Any]

    @classmethod
    def of(cls, kind: type) -> "Flags":
        return cls(options_of(kind), lambda given: kind(**given))

    @classmethod
    def one(cls, option: Option) -> "Flags":
        return cls([option], lambda given: given.get(option.name, option.default))

    def value(self, arguments: Mapping[str, Any]) -> Any:
        given = [each for each in self.options if arguments[each.name] != _flag_default(each)]
        return self.build({each.name: _parsed(each, arguments[each.name]) for each in given})


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter that is marked with `Flags` by its flags."""
    own = inspect.signature(command).parameters
    marked = {name: mark for name in own for mark in get_args(own[name].annotation) if isinstance(mark, Flags)}

    @wraps(command)
    def run(**arguments: Any) -> None:
        command(**{name: marked[name].value(arguments) if name in marked else arguments[name] for name in own})

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (map(_parameter, marked[name].options) if name in marked else [own[name]])
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _parameter(option: Option) -> inspect.Parameter:
    flag = typer.Option(
        f"{option.flag}/--no-{option.key}" if option.type is bool and option.default is None else option.flag,
        metavar=option.metavar or None,
        help=option.help,
        rich_help_panel=option.heading.title,
        autocompletion=(lambda: list(option.completions)) if option.completions else None,
    )
    annotation = Annotated[_flag_type(option) | None, flag]  # type: ignore[valid-type]
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=_flag_default(option), annotation=annotation
    )


def _flag_type(option: Option) -> Any:
    origin = get_origin(option.type)
    item = plain_type(get_args(option.type)[0]) if origin in (Sequence, tuple) else None
    if option.parse:
        return list[str] if origin is Mapping or get_origin(item) is Sequence else str
    return list[item] if item else option.type  # type: ignore[valid-type]


def _flag_default(option: Option) -> Any:
    """The value that Typer passes if the flag is left out. The help shows it, unless it is None or False."""
    if isinstance(option.default, bool):
        return False
    return option.default if isinstance(option.default, str | int | float) and not option.parse else None


def _parsed(option: Option, value: Any) -> Any:
    if option.default is True:
        return False  # Its flag is --no-NAME.
    return option.parse(value) if option.parse else value
