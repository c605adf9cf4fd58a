"""Help with a mistyped name."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterable

from edgehaul_core.errors import UsageError

_MAX_LISTED = 12


def chosen_from(known: Collection[str], text: str, kind: str) -> str:
    """The one of `known` that the user means."""
    name = text.strip().casefold()
    if name not in known:
        raise UsageError(f"there is no {kind} named {text!r:.200}", hint=suggest(name, known))
    return name


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint with the nearest valid name, or else with the valid names."""
    names = sorted(known)
    spellings = {valid.casefold(): valid for valid in names}
    if near := difflib.get_close_matches(name.strip().casefold(), spellings, n=1):
        return f"Did you mean {spellings[near[0]]!r}?"
    more = ", ..." if len(names) > _MAX_LISTED else ""
    return f"Choose from {', '.join(names[:_MAX_LISTED])}{more}." if names else ""
