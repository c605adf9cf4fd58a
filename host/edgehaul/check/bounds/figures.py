"""The size of each slice of an expected output."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgehaul_core.comparison import slices
from edgehaul_core.tensors import Array

_FEW_VALUES = 16


@dataclass(frozen=True)
class SliceFigures:
    """Of one output on one sample, with an entry for each slice. Masks and values that are not finite are left out.

    `magnitude` is the largest absolute value, and `deviation` the standard deviation. `nonzero` counts values.
    `scores` marks the slices that hold probabilities. `step` is 1 for an output of whole numbers, and else 0.
    """

    shape: tuple[int, ...]
    magnitude: Array
    spread: Array
    rms: Array
    deviation: Array
    nonzero: Array
    scores: Array
    step: float

    @classmethod
    def of(cls, values: Array, special: Array, scores: Array, step: float) -> SliceFigures:
        """`values` is 0 where it is `special`."""
        highest, lowest = (
            sign * slices.reduced(np.where(special, -np.inf, sign * values), np.maximum, -np.inf) for sign in (1, -1)
        )
        sizes = slices.sizes(values.shape)
        counts = np.maximum(sizes - slices.reduced(special, np.add, 0), 1)
        rms = slices.rms(values)
        kept_rms, mean = rms * np.sqrt(sizes / counts), np.abs(slices.reduced(values, np.add)) / counts
        return cls(
            shape=values.shape,
            magnitude=np.maximum(np.maximum(highest, -lowest), 0),
            spread=np.maximum(highest - lowest, 0),
            rms=rms,
            deviation=np.sqrt(np.maximum(kept_rms - mean, 0)) * np.sqrt(kept_rms + mean),
            nonzero=slices.reduced(values != 0, np.add, 0),
            scores=scores,
            step=step,
        )

    @property
    def sizes(self) -> Array:
        return slices.sizes(self.shape)

    @property
    def few(self) -> Array:
        """The slices with so few values that they may be small by chance, and so do not show their own scale."""
        return np.asarray(self.nonzero < _FEW_VALUES)

    @property
    def unit(self) -> float:
        """What an absolute allowance is a share of: 1, or the output's largest magnitude if that is less."""
        return min(float(self.magnitude[0]), 1.0)
