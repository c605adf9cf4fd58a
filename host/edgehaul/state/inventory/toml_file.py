"""Reading the TOML files that users write, and checking their keys."""

from __future__ import annotations

import io
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from edgehaul_core.errors import ConfigError, EdgehaulError, UsageError
from edgehaul_core.suggestions import suggest

T = TypeVar("T")
Reader = Callable[[Any], Any]
"""Turns a key's value into what the program uses, or raises UsageError."""


def read_toml(path: Path, kind: str, max_bytes: int) -> dict[str, Any]:
    """Parse a TOML file, or raise ConfigError. `kind` is what messages call the file."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise ConfigError(f"{path} is larger than the {max_bytes} bytes that a {kind} may have")
        return tomllib.loads(io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read())
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text", hint="Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        hint = "Give each key once, with plain spaces, text in straight quotes, and paths with forward slashes."
        raise ConfigError(f"{path} is not valid TOML: {error}", hint=hint) from error
    except FileNotFoundError as error:
        beside = (other.name for other in path.parent.glob("*.[tT][oO][mM][lL]*"))
        raise ConfigError(f"{path} cannot be read: {error.strerror}", hint=suggest(path.name, beside)) from error
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}") from error


@contextmanager
def within(place: object, kind: type[EdgehaulError] = UsageError) -> Iterator[None]:
    """Re-raise an error from the block as `kind`, with `place` before its message."""
    try:
        yield
    except EdgehaulError as error:
        raise kind(f"{place}: {error.message}", hint=error.hint) from error


def read_keys(table: Any, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """Read each value with its reader. A key matches in any letter case, with dashes or underscores."""
    if not isinstance(table, Mapping):
        raise UsageError(f"{table!r:.200} is not a table of keys")
    spellings = {_folded(key): key for key in readers}
    values: dict[str, Any] = {}
    for written, value in table.items():
        key = spellings.get(_folded(written))
        if key is None:
            raise UsageError(f"the key {written!r:.200} is unknown", hint=suggest(written, readers))
        if key in values:
            raise UsageError(f"the key {key!r} is given twice, in different spellings")
        with within(f"key {key!r}"):
            values[key] = readers[key](value)
    return values


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or not value.strip().isprintable():
        raise UsageError(f"{value!r:.200} is not a line of text in quotes")
    return value.strip()


def path_from(folder: Path, value: Any) -> Path:
    # In double quotes, TOML has already turned a backslash and the next letter into a control character.
    if isinstance(value, str) and re.search(r"[\\\b\t\n\f\r]", value.strip()):
        raise UsageError(f"{value!r:.200} has a backslash", hint="Write paths with forward slashes.")
    try:
        return folder / Path(text(value)).expanduser()
    except RuntimeError as error:
        raise UsageError(f"{value!r:.200} starts with the home folder of an unknown user") from error


def integer(lowest: int, highest: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if type(value) is not int or not lowest <= value <= highest:
            hint = "Write it without quotes." if isinstance(value, str) else ""
            raise UsageError(f"{value!r:.200} is not a whole number from {lowest} to {highest}", hint=hint)
        return value

    return read


def several(read: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """Return a reader for a list of values. A single value counts as a list of one."""
    return lambda value: tuple(map(read, value if isinstance(value, list | tuple) else [value]))


def _folded(key: str) -> str:
    return re.sub("[-_ ]+", " ", key.casefold()).strip()
