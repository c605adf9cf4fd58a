"""Builds `PushOptions` from the flat names that users give: Python keywords, or flags and fleet file keys."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from edgehaul.compiler import CompileOptions
from edgehaul.release.keyword_types import PushKeywords, TaskKeywords
from edgehaul.release.options import AccuracyGate, PredictionOptions, PushOptions, RegistryAccess
from edgehaul.release.tune_options import TuneOptions
from edgehaul.samples import ImageOptions
from edgehaul_core.errors import UsageError
from edgehaul_core.live import SwitchPolicy
from edgehaul_core.manifest import RunOptions
from edgehaul_core.options import Option, options_of
from edgehaul_core.suggestions import suggest

T = TypeVar("T")


def _flattened() -> dict[str, Option]:
    """Where two classes have a field of one name, it keeps the first position and the first declaration."""
    found: dict[str, Option | None] = {}
    for outer in options_of(PushOptions):
        if not is_dataclass(outer.type):
            found[outer.name] = outer
            continue
        if outer.default is None:
            found[outer.name] = replace(outer, type=bool, default=False)
        inner = {each.name: each for each in outer.members}
        found |= {each.name: found.get(each.name) or inner.get(each.name) for each in fields(outer.type)}
    return {name: each for name, each in found.items() if each}


PUSH_FLAGS = _flattened()
"""The options of `PushOptions` and of the classes inside it, by field name. An optional class also has a switch."""
TASK_FLAGS = [*options_of(PredictionOptions), *options_of(AccuracyGate)]
NEED_TUNE = [each for each in options_of(TuneOptions) if each.name not in CompileOptions.__dataclass_fields__]


def from_keywords(given: Mapping[str, Any], kind: type = PushKeywords) -> PushOptions:
    """Raises TypeError for a keyword that `kind` lacks, as a function would."""
    values = _checked(given, kind.__annotations__)
    compiling, tuning = values.pop("compile", True), values.pop("tune", None)
    return _assembled(
        values,
        CompileOptions() if isinstance(compiling, bool) else compiling,
        as_is=compiling is False,
        tune=TuneOptions() if tuning is True else tuning or None,
    )


def from_flags(given: Mapping[str, Any]) -> PushOptions:
    """`given` has the names of `PUSH_FLAGS`. With `tune`, the tuner takes the options it shares with the compiler."""
    values = _checked(given, PUSH_FLAGS)
    tuning = _take(TuneOptions, values) if values.pop("tune", False) else None
    if any(each.name in values for each in NEED_TUNE):
        *others, last = (each.flag for each in NEED_TUNE)
        raise UsageError(f"{', '.join(others)} and {last} need --tune")
    return _assembled(values, _take(CompileOptions, values), images=_take(ImageOptions, values), tune=tuning)


def task_options(given: Mapping[str, Any]) -> tuple[PredictionOptions, AccuracyGate]:
    values = _checked(given, TaskKeywords.__annotations__)
    return _take(PredictionOptions, values), _take(AccuracyGate, values)


def _assembled(
    values: dict[str, Any], compiling: CompileOptions, tune: TuneOptions | None, **parts: Any
) -> PushOptions:
    gate, run, registry = _take(AccuracyGate, values), _take(RunOptions, values), _take(RegistryAccess, values)
    compiling, values["inputs"], tune = gate.with_samples(compiling, values.get("inputs"), tune)
    parts |= {"predictions": _take(PredictionOptions, values), "accuracy": gate, "tune": tune}
    parts["switch"] = _take(SwitchPolicy, values)
    return PushOptions(compile=compiling.validated(), run=run, registry=registry, **parts, **values)


def _take(kind: type[T], values: dict[str, Any]) -> T:
    """Build `kind` from the values of its options, and remove those from `values`."""
    return kind(**{each.name: values.pop(each.name) for each in options_of(kind) if each.name in values})


def _checked(given: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    for name in given:
        if name not in known:
            raise TypeError(f"unexpected keyword argument {name!r}. {suggest(name, known)}")
    return dict(given)
