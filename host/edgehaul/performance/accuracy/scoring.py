"""What every kind of labelled data offers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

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
    """`figures` starts with the one that is the accuracy. There is an outcome for each picture."""

    figures: dict[str, float]
    classes: list[ClassScore]
    outcomes: list[PictureOutcome]


class LabelledData(Protocol):
    """It is made for one release, whose classes it knows. `top` is how many predictions to ask for."""

    files: list[Path]
    top: int

    def score(self, predictions: Iterable[Found]) -> Scores:
        """`predictions` has an entry for each file, in order."""
