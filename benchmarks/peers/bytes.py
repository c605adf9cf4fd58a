"""The bytes on the wire when the device has the previous model, beside rsync with the old file in place.

Ours are those of a whole default push: connecting, the compiled model, its check and the activation. Counts barely
vary, so there is one round.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from peers import models
from peers.links import RSYNC, Bench, Link, bench
from peers.rounds import Row, quantity


def measure() -> list[Row]:
    layer = models.published("minilm"), models.minilm_with_one_layer_changed()
    fine_tune = models.published("distilbert-base"), models.published("distilbert-sst2")
    with bench(Link("1gbit")) as both:
        return [
            _update(both, "MiniLM (90 MB) with one layer (2.36 MB) changed", *layer, at_most=1),
            _update(both, "DistilBERT (268 MB), from the base to its SST-2 fine-tune", *fine_tune, at_most=0.7),
        ]


def _update(both: Bench, work: str, old: Path, new: Path, at_most: float) -> Row:
    def megabytes(action: Callable[[], object]) -> float:
        before = both.wire_bytes()
        action()
        return (both.wire_bytes() - before) / 1e6

    first = megabytes(lambda: both.push(old, compile=True))
    ours = megabytes(lambda: both.push(new, compile=True))
    both.forget()
    theirs = megabytes(lambda: both.copy(RSYNC, new, over=old))
    note = f"the first push took {quantity(first, 'MB')}"
    return Row.compared(work, "`rsync -z`", [ours], [theirs], unit="MB", at_most=at_most, note=note)
