"""Trying targets in the user's order of preference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from edgehaul.compiler.targets import TARGETS, Target
from edgehaul_core import errors

T = TypeVar("T")

UNSUITED = (
    errors.BackendError,
    errors.UnsupportedModelError,
    errors.CompileError,
    errors.CheckFailedError,
    errors.WorkerCrashedError,
    errors.OutOfMemoryError,
    errors.TimedOutError,
)
"""The failures that another target, or another precision, may not have."""


def first_that_works(names: Sequence[str], attempt: Callable[[Target], T]) -> tuple[T, tuple[str, ...]]:
    """The result, and why each earlier target was passed over."""
    passed_over: list[str] = []
    for name in names[:-1]:
        try:
            return attempt(TARGETS[name]), tuple(passed_over)
        except UNSUITED as error:
            passed_over.append(f"the target {name} was passed over: {error.message}")
    try:
        return attempt(TARGETS[names[-1]]), tuple(passed_over)
    except UNSUITED as error:
        raise type(error)("; ".join([*passed_over, error.message]), hint=error.hint) from error
