"""Runs one action on many devices in parallel. A failure on one device does not stop the others."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from edgehaul_core.errors import EdgehaulError, as_expected

T = TypeVar("T")
MAX_PARALLEL = 64


@dataclass(frozen=True)
class Outcome(Generic[T]):
    """What the action returned for one device, or the error that it raised."""

    device: str
    value: T | None = None
    error: EdgehaulError | None = None


def on_each(names: Sequence[str], action: Callable[[str], T], *, at_once: int = MAX_PARALLEL) -> list[Outcome[T]]:
    """Call `action` for each name, and return the outcomes in the order of `names`."""
    outcomes: dict[str, Outcome[T]] = {}
    waiting: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def work() -> None:
        for name in iter(waiting.get, None):
            try:
                outcomes[name] = Outcome(name, action(name))
            except Exception as error:  # noqa: BLE001  One device must not end the work on the rest.
                outcomes[name] = Outcome(name, error=as_expected(error))

    # A pool's threads would keep the process alive after Ctrl-C, and their pushes would go on to switch models.
    threads = [threading.Thread(target=work, daemon=True) for _ in names[:at_once]]
    for thread in threads:
        thread.start()
    # Queue the work last. Otherwise busy threads would delay the start, and so the time-out, of later ones.
    for item in (*names, *(None for _ in threads)):
        waiting.put(item)
    for thread in threads:
        thread.join()
    return [outcomes[name] for name in names]
