"""The names that users type, and help when they mistype one."""

from __future__ import annotations

from collections.abc import Collection

from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import UsageError
from edgehaul_core.suggestions import suggest

SIMULATOR = "ascend-sim"


def chosen_from(known: Collection[str], text: str, kind: str) -> str:
    """The one of `known` that the user means."""
    name = text.strip().casefold()
    if name not in known:
        raise UsageError(f"there is no {kind} named {text!r}", hint=suggest(name, known))
    return name


def backend_named(text: str) -> str:
    return chosen_from(BACKENDS, text, "back end")
