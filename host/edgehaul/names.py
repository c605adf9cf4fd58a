"""The names that users type, and help when they mistype one."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence

from edgehaul_core.errors import UsageError

SIMULATOR = "ascend-sim"
BACKENDS = ("cpu", "cuda", "tensorrt", "migraphx", "opencl", "litert", "ascend", SIMULATOR)
_MAX_LISTED = 12


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint with the nearest valid name, or else with the valid names."""
    names = sorted(known)
    spellings = {valid.casefold(): valid for valid in names}
    if near := difflib.get_close_matches(name.strip().casefold(), spellings, n=1):
        return f"Did you mean {spellings[near[0]]!r}?"
    more = ", ..." if len(names) > _MAX_LISTED else ""
    return f"Choose from {', '.join(names[:_MAX_LISTED])}{more}." if names else ""


def chosen_from(known: Sequence[str], text: str, kind: str) -> str:
    """The one of `known` that the user means."""
    name = text.strip().casefold()
    if name not in known:
        raise UsageError(f"there is no {kind} named {text!r}", hint=suggest(name, known))
    return name


def backend_named(text: str) -> str:
    return chosen_from(BACKENDS, text, "back end")
