"""The names that users type, and help when they mistype one."""

from __future__ import annotations

from collections.abc import Sequence

from edgehaul_core.errors import UsageError
from edgehaul_core.suggestions import suggest

SIMULATOR = "ascend-sim"
BACKENDS = ("cpu", "cuda", "tensorrt", "migraphx", "opencl", "litert", "ascend", SIMULATOR)


def chosen_from(known: Sequence[str], text: str, kind: str) -> str:
    """The one of `known` that the user means."""
    name = text.strip().casefold()
    if name not in known:
        raise UsageError(f"there is no {kind} named {text!r}", hint=suggest(name, known))
    return name


def backend_named(text: str) -> str:
    return chosen_from(BACKENDS, text, "back end")
