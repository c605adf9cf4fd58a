"""Judges the variants of a model by their accuracy on labelled data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from edgehaul.samples.labelled.scoring import Scores

ROUNDING = 1e-9
"""A figure that equals its limit on paper must not miss it."""
Variant = TypeVar("Variant")


@dataclass(frozen=True)
class TaskAccuracy:
    """`value` is a variant's top-1 or mAP, and `original` that of the model that it was made from.

    `miss` says how it misses the budget, and is empty if it does not.
    """

    metric: str
    value: float
    original: float
    samples: int
    measured_on: str
    miss: str = ""

    def __str__(self) -> str:
        figure = f"{self.metric} {self.value:.3f} on {self.samples} pictures"
        return f"{figure}, where the original has {self.original:.3f}; measured on {self.measured_on}"


@dataclass
class AccuracyJudge(Generic[Variant]):
    """The first variant that it is called with is the original, from which a drop is measured."""

    min_accuracy: float | None
    max_drop: float | None
    measure: Callable[[Variant], Scores]
    place: str
    _original: float | None = None

    def __call__(self, variant: Variant) -> TaskAccuracy:
        scores = self.measure(variant)
        metric, value = scores.accuracy
        original = self._original = value if self._original is None else self._original
        miss = self._miss(value, original)
        return TaskAccuracy(
            metric, value, original, len(scores.outcomes), self.place, miss and f"{metric} {value:.3f}, {miss}"
        )

    def _miss(self, value: float, original: float) -> str:
        if self.min_accuracy is not None and value < self.min_accuracy - ROUNDING:
            return f"and --min-accuracy is {self.min_accuracy:g}"
        if self.max_drop is not None and original - value > self.max_drop + ROUNDING:
            return f"a drop of {original - value:.3f}, and --max-accuracy-drop is {self.max_drop:g}"
        if self.max_drop is not None and self.min_accuracy is None and original <= self.max_drop:
            return f"so no drop of {self.max_drop:g} could show"
        return ""
