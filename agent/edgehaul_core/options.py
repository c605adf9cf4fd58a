"""Declares each option once, as a dataclass field.

Flags, fleet file keys, Python keywords and release identities all derive from these declarations. See "Adding a release
option" in docs/development.md.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Optional, get_args, get_origin

from edgehaul_core.files import sha256_of
from edgehaul_core.serialization import UNIONS, field_types


@dataclass(frozen=True)
class Heading:
    """A section of `--help`. Its methods declare the options that are listed in it."""

    title: str

    def option(self, help: str, metavar: str = "", *, default: Any = None, **traits: Any) -> Any:
        """A dataclass field that users can set. `traits` are further fields of `Option`."""
        metadata = {Option: Option(self, help, metavar, default, **traits)}
        if isinstance(default, dict):
            return field(default_factory=default.copy, metadata=metadata)
        return field(default=default, metadata=metadata)

    def switch(self, help: str, **traits: Any) -> Any:
        return self.option(help, default=False, **traits)


HEADINGS = (
    DEVICES := Heading("Devices"),
    MODEL := Heading("Model"),
    CHECK := Heading("Output check"),
    IMAGES := Heading("Pictures"),
    PREDICTIONS := Heading("Predictions"),
    ACCURACY := Heading("Accuracy"),
    COMPILATION := Heading("Compilation"),
    QUANTIZATION := Heading("Quantization"),
    ATC := Heading("Ascend compiler (atc)"),
    RUNTIME := Heading("Runtime"),
    TUNING := Heading("Tuning"),
    LIVE_TRAFFIC := Heading("Live traffic"),
    ROLLOUT := Heading("Rollout"),
    REGISTRY := Heading("Registry"),
    GENERAL := Heading("General"),
)


@dataclass(frozen=True)
class Option:
    """The declaration of one option."""

    heading: Heading
    help: str
    metavar: str
    default: Any
    key: str = ""
    """The fleet file's key, and the flag without `--`. By default, the field's name with dashes and without a unit."""
    parse: Optional[Callable[[Any], Any]] = None
    """Converts the flag's text. For a mapping or a sequence of sequences, the flag repeats and this gets every text."""
    completions: Collection[str] = ()
    """The values that the Tab key offers."""
    identity: Literal["if set", "always", "never"] = "if set"
    """When the value is part of a release's identity. "if set" leaves the identities of earlier releases unchanged."""
    fingerprint: Optional[Callable[[Any], Any]] = None
    """Digests what the value names, so that the identity depends on its content. A single file needs none."""
    in_release: bool = True
    """False if the option affects only the push. It is then outside the identity, and allowed with `oci://`."""
    push_only: bool = False
    """True if `publish` does not take the option."""
    any_backend: bool = False
    """True for a run option that the agent applies itself. Any other needs a back end that offers it."""
    label: str = ""
    """What messages call a field that holds a class of further options."""
    # `options_of` copies these two from the field.
    name: str = ""
    type: Any = None

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def members(self) -> list[Option]:
        """The options of the class that this field holds. They inherit `push_only`."""
        return [replace(each, push_only=each.push_only or self.push_only) for each in options_of(self.type)]

    def is_set(self, options: Any) -> bool:
        value = getattr(options, self.name)
        return value is not None if self.default is None else bool(value != self.default)

    def content(self, options: Any) -> Any:
        """The value as a digest should see it: the default if it does not count, and a fingerprint for files."""
        if self.identity == "never" or not self.in_release:
            return self.default
        value = getattr(options, self.name)
        fingerprint = self.fingerprint or (_digest if self.type is Path else None)
        return fingerprint(value) if fingerprint and self.is_set(options) else value


def _digest(path: Any) -> str:
    return sha256_of(Path(path))


def _declared(kind: Any) -> tuple[Option, ...]:
    declared = {each.name: each.metadata[Option] for each in fields(kind) if Option in each.metadata}
    return tuple(
        replace(each, name=name, key=each.key or _key(name, each.default), type=plain_type(field_types(kind)[name]))
        for name, each in declared.items()
    )


options_of: Callable[[Any], tuple[Option, ...]] = cache(_declared)
"""The options that a dataclass declares, in the order of its fields."""


def plain_type(hint: Any) -> Any:
    """The type that a flag or a key gives: `Path` for whatever accepts a path, and otherwise the hint without None."""
    kinds = get_args(hint) if get_origin(hint) in UNIONS else (hint,)
    if any(get_origin(kind) is os.PathLike for kind in kinds):
        return Path
    (kind,) = (kind for kind in kinds if kind is not type(None))
    return kind


def _key(name: str, default: Any) -> str:
    for unit in ("_bytes_per_s", "_s", "_percent"):
        name = name.removesuffix(unit)
    return ("no-" if default is True else "") + name.replace("_", "-")
