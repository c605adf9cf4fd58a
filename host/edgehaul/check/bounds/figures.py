"""Statistics of each slice of an expected output."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgehaul_core.comparison import slices
from edgehaul_core.tensors import Array

_FEW_VALUES = 16


@dataclass(frozen=True)
class SliceFigures:
    """Per-slice statistics of one output on one sample. Mask values and non-finite values are excluded.

    `magnitude` is the largest absolute value, and `deviation` the standard deviation. `nonzero` counts values. `scores`
    marks the slices that hold probabilities. `step` is 1 for an integer output, and 0 otherwise.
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
        """`special` marks the excluded elements, which must be 0 in `values`."""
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
        """Marks the slices with too few nonzero values to show their scale: they may be small by chance."""
        return np.asarray(self.nonzero < _FEW_VALUES)

    @property
    def unit(self) -> float:
        """The scale of absolute tolerances: 1, or the output's largest magnitude if that is less."""
        return min(float(self.magnitude[0]), 1.0)
