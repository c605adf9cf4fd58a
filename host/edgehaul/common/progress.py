"""How work on a device tells where it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`step` is a few words for a person. While files travel, the byte counts say how far they are.

    `detail` changes often within one step, so a log shows it only now and then.
    """

    step: str
    sent_bytes: int = 0
    total_bytes: int = 0
    detail: str = ""


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Discard progress."""
