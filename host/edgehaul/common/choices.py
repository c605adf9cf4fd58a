"""The names that users type, and help when they mistype one."""

from __future__ import annotations

from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.suggestions import chosen_from

SIMULATOR = "ascend-sim"


def backend_named(text: str) -> str:
    return chosen_from(BACKENDS, text, "back end")
