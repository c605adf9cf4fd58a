"""The names that users type, and help when they mistype one."""

from __future__ import annotations

import difflib
from collections.abc import Iterable

from edgehaul_core.errors import UsageError

BACKENDS = ("cpu", "ascend-sim")
_MAX_LISTED = 12


def suggest(name: str, known: Iterable[str]) -> str:
    """A hint with the nearest valid name, or else with the valid names."""
    names = sorted(known)
    if near := difflib.get_close_matches(name.casefold(), names, n=1):
        return f"Did you mean {near[0]!r}?"
    more = ", ..." if len(names) > _MAX_LISTED else ""
    return f"Choose from {', '.join(names[:_MAX_LISTED])}{more}." if names else ""


def backend_named(text: str) -> str:
    name = text.strip().casefold()
    if name not in BACKENDS:
        raise UsageError(f"there is no back end named {text!r}", hint=suggest(name, BACKENDS))
    return name
