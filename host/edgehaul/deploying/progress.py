"""How a push tells where it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`step` is a few words for a person. While files travel, the byte counts say how far they are."""

    step: str
    sent_bytes: int = 0
    total_bytes: int = 0


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Discard progress."""
