"""What every kind of labelled data offers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from edgehaul_core.vision.recipe import Postprocessing

Found = Sequence[dict[str, Any]]
"""The predictions for one picture."""


class PictureOutcome(NamedTuple):
    """How one picture fared. A higher `quality` is better."""

    quality: int
    words: str


@dataclass(frozen=True)
class ClassScore:
    """`samples` counts a classifier's pictures, or a detector's true boxes."""

    label: str
    accuracy: float
    samples: int


@dataclass(frozen=True)
class Scores:
    """`figures` starts with the one that is the accuracy. There is an outcome for each picture.

    `failed` has the cause for each file that gave no predictions.
    """

    figures: dict[str, float]
    classes: list[ClassScore]
    outcomes: list[PictureOutcome]
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def accuracy(self) -> tuple[str, float]:
        """The metric and its value."""
        return next(iter(self.figures.items()))


Scorer = Callable[[Iterable[Found]], Scores]
"""Takes an entry for each file, in order."""


class Annotations(Protocol):
    """`files` are paths as text, which takes a fraction of a Path's memory. `top` predictions are needed for each."""

    files: list[str]
    top: int

    def scorer(self, recipe: Postprocessing) -> Scorer:
        """Raises UsageError if the data's classes are not the release's."""
