"""What an application decides from an output: the top class, and which scores pass a threshold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgehaul_core.tensors import Array

THRESHOLDS = (0.25, 0.5)
"""The usual ones: of detectors, and of binary classifiers and masks."""
_CLEAR_SCORE_CHANGE = 0.1
"""Scores near a threshold cross it by rounding, so only a change of this size counts."""
_CROSSING_SHARE = 0.1
_CLEAR_LEAD = 0.1
"""A top class leads clearly by this share of its distance from the mean of the classes."""
_CLEAR_CHANGES_SHARE, _CHANGES_SHARE = 0.02, 0.1


@dataclass(frozen=True)
class TopClasses:
    """Of some `rows` of class scores, how many `changed` their top class, and how many of those led `clearly`."""

    rows: int = 0
    changed: int = 0
    clearly: int = 0

    @classmethod
    def count(cls, output: Array, reference: Array, axis: int, leeway: float) -> TopClasses:
        """Masked values are minus infinity on both sides."""
        chosen = np.take_along_axis(reference, np.expand_dims(output.argmax(axis), axis), axis).squeeze(axis)
        finite = np.isfinite(reference)
        mean = np.where(finite, reference, 0).sum(axis) / np.maximum(finite.sum(axis), 1)
        with np.errstate(invalid="ignore"):
            top = reference.max(axis)
            lead = top - chosen
            clear = lead > leeway * _CLEAR_LEAD * (top - mean)
        return cls(int(lead.size), int(np.count_nonzero(lead > 0)), int(np.count_nonzero(clear)))

    def __add__(self, other: TopClasses) -> TopClasses:
        return TopClasses(self.rows + other.rows, self.changed + other.changed, self.clearly + other.clearly)

    def bound_share(self, leeway: float) -> float:
        """One near tie may always turn."""
        allowed = max(1, int(leeway * _CHANGES_SHARE * self.rows))
        allowed_clearly = int(leeway * _CLEAR_CHANGES_SHARE * self.rows)
        return max(self.changed / (allowed + 0.5), self.clearly / (allowed_clearly + 0.5))

    def __str__(self) -> str:
        return f"the top class changes in {self.changed} of {self.rows} cases, {self.clearly} of them clear ones"


def threshold_crossings(output: Array, reference: Array, leeway: float) -> tuple[float, str]:
    """For scores, the share of the allowed crossings that they use at the worst threshold, and that in words."""
    found = []
    moved = np.abs(output - reference) > leeway * _CLEAR_SCORE_CHANGE
    for threshold in THRESHOLDS:
        above, was_above = output > threshold, reference > threshold
        crossed = int(np.count_nonzero((above != was_above) & moved))
        count, expected = int(np.count_nonzero(above)), int(np.count_nonzero(was_above))
        allowed = int(leeway * _CROSSING_SHARE * min(expected, reference.size - expected))
        words = f"{crossed} scores cross {threshold:g}, so that {count} lie above it instead of {expected}"
        found.append((crossed / (allowed + 0.5), words))
    return max(found)
