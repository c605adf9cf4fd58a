"""When to give up a target and try the next one. A push and a follower decide alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from edgehaul_core import errors

Choice = TypeVar("Choice")
T = TypeVar("T")

UNSUITED = (
    errors.BackendError,
    errors.UnsupportedModelError,
    errors.CorruptModelError,
    errors.InvalidInputError,
    errors.CompileError,
    errors.CheckFailedError,
    errors.WorkerCrashedError,
    errors.OutOfMemoryError,
    errors.TimedOutError,
    errors.VersionMismatchError,
)
"""The failures that another target, or another precision, may not have."""


def first_that_works(
    choices: Sequence[Choice],
    attempt: Callable[[Choice], T],
    target_of: Callable[[Choice], str] = str,
    *,
    name_last: bool = False,
) -> tuple[T, tuple[str, ...]]:
    """Return the first result, and why each earlier choice was skipped. If all fail, the error names every cause.

    With `name_last` it also names the last target, for a reader who did not choose the targets.
    """
    failures: list[tuple[str, str]] = []

    def skipped(unless: str = "") -> tuple[str, ...]:
        return tuple(f"the target {target} was skipped: {cause}" for target, cause in failures if cause != unless)

    for choice in choices[:-1]:
        try:
            return attempt(choice), skipped()
        except UNSUITED as error:
            failures.append((target_of(choice), error.message))
    try:
        return attempt(choices[-1]), skipped()
    except UNSUITED as error:
        last = f"{target_of(choices[-1])}: {error.message}" if name_last else error.message
        raise type(error)("; ".join([*skipped(unless=error.message), last]), hint=error.hint) from error
