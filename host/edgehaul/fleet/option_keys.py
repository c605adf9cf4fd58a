"""Reads the options of a push and a rollout from the keys of a fleet file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_origin

from edgehaul.common.choices import backend_named
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.release.keywords import NEED_TUNE, PUSH_FLAGS, from_flags
from edgehaul.release.options import PushOptions
from edgehaul.state.inventory.toml_file import Reader, integer, path_from, several, text
from edgehaul_core.errors import UsageError
from edgehaul_core.options import REGISTRY, Option, options_of, plain_type
from edgehaul_core.suggestions import suggest

# A fleet file names model files, so it has no use for a registry.
_PUSH_KEYS = [each for each in PUSH_FLAGS.values() if each.heading is not REGISTRY]
_whole_number = integer(0, 2**31 - 1)


def rollout_readers(folder: Path) -> dict[str, Reader]:
    return {each.key: partial(_read, folder, each) for each in options_of(RolloutOptions)}


def push_readers(folder: Path) -> dict[str, Reader]:
    """Paths start from `folder`, and must exist. A misspelled back end is refused before any device is contacted."""
    readers: dict[str, Reader] = {each.key: partial(_read, folder, each) for each in _PUSH_KEYS}
    return readers | {"backend": lambda value: backend_named(text(value))}


def rollout_options(values: Mapping[str, Any]) -> RolloutOptions:
    return RolloutOptions(**_by_name(options_of(RolloutOptions), values))


def push_options(values: Mapping[str, Any]) -> PushOptions:
    """Build the options from the values that `push_readers` read. Raises UsageError if keys contradict each other."""
    for each in NEED_TUNE:
        if each.key in values and not values.get("tune"):
            raise UsageError(f"the key {each.key!r} needs tune = true")
    return from_flags(_by_name(_PUSH_KEYS, values))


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


def _by_name(options: Iterable[Option], values: Mapping[str, Any]) -> dict[str, Any]:
    return {each.name: values[each.key] for each in options if each.key in values}


def _read(folder: Path, option: Option, value: Any) -> Any:
    """Text or a number goes through the flag's parser, if it has one. Lists and tables are written in TOML."""
    if option.default is True:
        return not switch(value)  # Its key is no-NAME.
    if option.parse and option.type in (str, int, float):
        return option.parse(text(value) if option.type is str else str(value))
    return _reader(folder, option.type)(value)


def _reader(folder: Path, hint: Any) -> Reader:
    kind = plain_type(hint)
    if kind is Path:
        return partial(existing_path, folder)
    if get_origin(kind) is Mapping:
        return partial(_table, _reader(folder, get_args(kind)[1]))
    if get_origin(kind) in (Sequence, tuple):
        return several(_reader(folder, get_args(kind)[0]))
    plain: dict[type, Reader] = {bool: switch, int: _whole_number, float: _number, str: text}
    return plain[kind]


def _number(value: Any) -> float:
    """Always a float, as on the command line. Otherwise 1 and 1.0 would give one release two identities."""
    if type(value) not in (int, float) or not abs(value) < 2**63:
        raise UsageError(f"{value!r:.200} is not a number", hint="Write it without quotes or a unit.")
    return float(value)


def _table(read: Reader, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise UsageError(f"{value!r:.200} is not a table", hint="Write it like { x = [1, 3, 224, 224] }.")
    return {name: read(item) for name, item in value.items()}
