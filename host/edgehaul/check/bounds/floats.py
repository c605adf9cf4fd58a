"""The bounds of a float model: a fraction of each slice's magnitude, plus a multiple of its measured noise."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgehaul.check.bounds.figures import SliceFigures
from edgehaul.check.bounds.noise import Noise
from edgehaul.check.bounds.pooling import SHORT_AXIS, pooled_axes
from edgehaul.check.precision import FLOAT32, Precision
from edgehaul_core.comparison import ABSOLUTE_TOLERANCE, FLOAT16_TOLERANCE, FLOAT32_TOLERANCE
from edgehaul_core.tensors import Array

_FLOOR = 2e-6
"""Kernels approximate a sigmoid to about 1e-7."""
_STORED_FLOOR = 1e-4
"""Expected outputs from the user's file may have been rounded to a few decimals."""
_OFFSET_WEIGHT = 0.1
"""The weight of a slice's offset. It is small, so that a large offset cannot hide errors in the variation around it."""
_FLOAT32_NOISE_TIMES = 8

_FLOAT16_FLOOR, _FLOAT16_SCORE_FLOOR = 1e-4, 5e-4
"""Hardware flushes tiny values to zero, and computes a sigmoid from a lookup table."""
_FLOAT16_SHARE, _FLOAT16_NOISE_TIMES = 3e-3, 4
_FLOAT16_RMS_SHARE, _FLOAT16_RMS_NOISE_TIMES = 2e-3, 2
_UNMEASURED_SHARE, _UNMEASURED_FLOOR = 0.1, 2e-3

_ASKED_FLOOR = 0.05
"""With `--tolerance`, this fraction of the output's unit is added to each slice's magnitude."""
_ENOUGH_SEEN = 4
_LENDING_QUANTILE = 0.1


def largest_differences(
    figures: Sequence[SliceFigures], noise: Sequence[Noise | None], precision: Precision
) -> list[Array]:
    """For each sample, the largest difference that each slice may have."""
    allowed = _widened([_own(*pair, precision) for pair in zip(figures, noise, strict=True)], figures, precision)
    if (relative := precision.relative) is None:
        return allowed
    # The user's tolerance bounds the whole output. It can loosen the bounds of slices, but never tightens them.
    asked = _widened([relative * (own.magnitude + _ASKED_FLOOR * own.unit) for own in figures], figures, precision)
    return [
        np.concatenate([[ABSOLUTE_TOLERANCE + relative * own.magnitude[0]], np.maximum(usual, wider)[1:]])
        for own, usual, wider in zip(figures, allowed, asked, strict=True)
    ]


def rms_differences(figures: SliceFigures, noise: Noise | None, precision: Precision) -> Array | None:
    """Return RMS bounds for float16. They catch a small, widespread fault that the bound on the maximum misses."""
    if precision.floats == FLOAT32 or noise is None or precision.relative is not None:
        return None
    allowed = _floor(figures, precision) + _FLOAT16_RMS_SHARE * figures.rms + _FLOAT16_RMS_NOISE_TIMES * noise.rms
    return np.where(figures.few, np.inf, allowed)


def _floor(figures: SliceFigures, precision: Precision) -> Array:
    floor = np.full_like(figures.magnitude, _FLOOR + figures.step)
    if precision.stored_answers:
        floor += _STORED_FLOOR * figures.unit
    if precision.floats != FLOAT32:
        floor += np.where(figures.scores, _FLOAT16_SCORE_FLOOR, _FLOAT16_FLOOR * figures.unit)
    return floor


def _own(figures: SliceFigures, noise: Noise | None, precision: Precision) -> Array:
    magnitude = figures.magnitude
    if precision.floats == FLOAT32:
        varying = np.where(figures.sizes < 2, magnitude, figures.spread + _OFFSET_WEIGHT * magnitude)
        allowed = FLOAT32_TOLERANCE * np.minimum(magnitude, varying)
        allowed += _FLOAT32_NOISE_TIMES * noise.largest if noise else 0.0
    elif noise:
        allowed = _FLOAT16_SHARE * magnitude + _FLOAT16_NOISE_TIMES * noise.largest
    else:
        of_the_slice = _UNMEASURED_SHARE * magnitude + _UNMEASURED_FLOOR * figures.unit
        allowed = np.minimum(FLOAT16_TOLERANCE * magnitude[0], of_the_slice)
    return np.asarray(allowed + _floor(figures, precision))


def _widened(allowed: list[Array], figures: Sequence[SliceFigures], precision: Precision) -> list[Array]:
    """Widen a short slice's bound to its typical bound over all samples, or if that is unknown, to its neighbours'.

    A bound borrowed from neighbours never exceeds what values of 1 would get, so boxes hardly loosen a score's bound.
    """
    share = max(FLOAT32_TOLERANCE if precision.floats == FLOAT32 else FLOAT16_TOLERANCE, precision.relative or 0.0)
    for pooled in pooled_axes(allowed, figures):
        own, span = pooled.figures, pooled.span
        widened = np.maximum(pooled.allowed, pooled.typical)
        if (live := widened[own.nonzero[span] > 0]).size:
            lent = np.quantile(live, _LENDING_QUANTILE, method="lower") if len(widened) > SHORT_AXIS else live.max()
            lent = np.minimum(lent, 2 * share * np.maximum(own.magnitude[span], 1.0))
            widened = np.where(pooled.seen < _ENOUGH_SEEN, np.maximum(widened, lent), widened)
        np.copyto(pooled.allowed, widened, where=own.few[span])
    return allowed
