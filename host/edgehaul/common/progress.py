"""Progress reports from long work, on the host or on a device."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`step` is a few words for a person. The byte counts give the progress of a file transfer.

    `detail` changes often within one step, so a log shows it only occasionally. A step that `is_warning` should
    stay in view.
    """

    step: str
    sent_bytes: int = 0
    total_bytes: int = 0
    detail: str = ""
    is_warning: bool = False


OnProgress = Callable[[Progress], None]


def silent(progress: Progress) -> None:
    """Discard progress."""
