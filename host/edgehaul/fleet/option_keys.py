"""`push`'s flags as keys of a file. Their names and types come from the option classes, so the two cannot drift."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from edgehaul.client.transfer.bandwidth import parse_rate
from edgehaul.common.choices import backend_named
from edgehaul.compiler import CompileOptions
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.release.keywords import from_flags
from edgehaul.release.options import PushOptions
from edgehaul.release.tune_options import TuneOptions
from edgehaul.samples import ImageOptions
from edgehaul.state.inventory.toml_file import Reader, integer, path_from, several, text
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import RunOptions
from edgehaul_core.suggestions import suggest

_RENAMED = {"targets": "target", "input_shapes": "input-shape", "as_is": "no-compile", "check": "no-check"}
_UNITS = ("_bytes_per_s", "_s", "_percent")
# PushOptions comes last: its tuner file is on the host, and that of RunOptions in a release.
_PUSH_CLASSES = (CompileOptions, RunOptions, ImageOptions, TuneOptions, PushOptions)
_whole_number = integer(0, 2**31 - 1)


def rollout_readers(folder: Path) -> dict[str, Reader]:
    return _readers(folder, RolloutOptions)


def push_readers(folder: Path) -> dict[str, Reader]:
    """Paths start from `folder`, and must exist."""
    return _readers(folder, *_PUSH_CLASSES) | {
        "backend": lambda value: backend_named(text(value)),
        "bwlimit": lambda value: parse_rate(str(value)),
        "target": lambda value: [name for names in several(text)(value) for name in names.split(",")],
        "tuner": lambda value: text(value).casefold(),
        "tune": switch,
    }


def rollout_options(values: Mapping[str, Any]) -> RolloutOptions:
    return RolloutOptions(**_arguments(RolloutOptions, values))


def push_options(values: Mapping[str, Any]) -> PushOptions:
    """From what `push_readers` read. Raises UsageError where keys contradict each other."""
    given = {name: value for options in _PUSH_CLASSES for name, value in _arguments(options, values).items()}
    tuning_only = sorted(given.keys() & _flags(TuneOptions).keys() - _flags(CompileOptions).keys())
    if tuning_only and not values.get("tune"):
        raise UsageError(f"the key {_key(tuning_only[0])!r} needs tune = true")
    return from_flags(given | {"check": not values.get("no-check"), "tune": values.get("tune")})


def switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{value!r:.200} is not true or false", hint="Write it in lower case, without quotes.")
    return value


def existing_path(folder: Path, value: Any) -> Path:
    path, neighbours = path_from(folder, value), []
    with suppress(OSError):
        if path.exists():
            return path
        neighbours = [file.name for file in path.parent.iterdir() if not file.name.startswith(".")]
    hint = f"{suggest(path.name, neighbours)} Paths start from the fleet file's folder."
    raise UsageError(f"there is no file or folder {path}", hint=hint.strip())


def _key(field: str) -> str:
    for unit in _UNITS:
        field = field.removesuffix(unit)
    return _RENAMED.get(field, field.replace("_", "-"))


def _arguments(options: type, values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: values[_key(name)] for name in _flags(options) if _key(name) in values}


@cache
def _flags(options: type) -> dict[str, Any]:
    """The types of the fields that are a flag each, rather than a class of further options."""
    hints = get_type_hints(options)
    names = [field.name for field in fields(options)]
    return {name: hints[name] for name in names if not any(map(is_dataclass, _alternatives(hints[name])))}


def _readers(folder: Path, *classes: type) -> dict[str, Reader]:
    return {_key(name): _reader(folder, hint) for options in classes for name, hint in _flags(options).items()}


def _reader(folder: Path, hint: Any) -> Reader:
    alternatives = list(_alternatives(hint))
    if any(get_origin(kind) is os.PathLike for kind in alternatives):
        return partial(existing_path, folder)
    (kind,) = alternatives
    if get_origin(kind) is Mapping:
        return partial(_table, _reader(folder, get_args(kind)[1]))
    if get_origin(kind) in (Sequence, tuple):
        return several(_reader(folder, get_args(kind)[0]))
    plain: dict[type, Reader] = {bool: switch, int: _whole_number, float: _number, str: text}
    return plain[kind]


def _alternatives(hint: Any) -> Iterator[Any]:
    kinds = get_args(hint) if get_origin(hint) in (Union, UnionType) else [hint]
    return (kind for kind in kinds if kind is not NoneType)


def _number(value: Any) -> float:
    """A float, as on the command line: 1 and 1.0 would make two identities of one release."""
    if type(value) not in (int, float) or not abs(value) < 2**63:
        raise UsageError(f"{value!r:.200} is not a number", hint="Write it without quotes or a unit.")
    return float(value)


def _table(read: Reader, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{value!r:.200} is not a table", hint="Write it like { x = [1, 3, 224, 224] }.")
    return {name: read(item) for name, item in value.items()}
