"""The bounds of a quantized model. They derive from the accuracy budget, because its own noise may be the fault."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgehaul.check.bounds.figures import SliceFigures
from edgehaul.check.bounds.noise import Noise
from edgehaul.check.bounds.pooling import SHORT_AXIS, PooledAxis, pooled_axes
from edgehaul.check.precision import USUAL_NOISE_SHARE, Precision
from edgehaul_core.comparison import slices
from edgehaul_core.comparison.bounds import Bounds
from edgehaul_core.tensors import Array

# These values apply at the default budget, and grow with `Precision.leeway`.
_OF_VARIATION, _MOST_OF_VARIATION = 0.3, 0.7
"""The noise allowed in a slice, as a fraction of its variation. A constant output would have a noise of 1."""
_LONE_SCORE_CHANGE = 0.15
_OF_LARGEST_VALUE = 0.1

_STEP = 1 / 256
"""One quantization step, as a fraction of an 8-bit range."""
_LOW_SCORES = 0.5
_NOISE_TIMES = 3
_LONG_AXIS, _LONGEST_CHANNEL_AXIS = 128, 1024
"""Unless they are channels, a long axis's slices are anchors or pixels, whose noise is independent of magnitude."""
_ENOUGH_SEEN = 8
_QUIET_CHANNEL = 1 / 30


def rms_differences(
    arrays: Sequence[Array],
    contrasts: Sequence[Array],
    figures: Sequence[SliceFigures],
    noise: Sequence[Noise | None],
    precision: Precision,
) -> list[Array]:
    """For each sample, the RMS difference that each slice may have. `contrasts` are outputs for different inputs."""
    allowed = []
    for array, own, own_noise in zip(arrays, figures, noise, strict=True):
        vector = _of_slices(own, precision.leeway)
        vector[0] = _of_the_whole(own, precision)
        # A part that all outputs share, such as a detector's anchors, must not hide the response to the input.
        if responses := [
            _distance(array, each) for each in contrasts if each is not array and each.shape == array.shape
        ]:
            least = _score_floor(own, precision.leeway)[0] if own.scores[0] else own.spread[0] * _STEP / 2
            vector[0] = min(vector[0], max(_of_variation(precision.leeway) * max(responses), least))
        if own_noise and not precision.budget_is_given:
            vector = np.maximum(vector, _NOISE_TIMES * own_noise.rms)
        allowed.append(vector)
    for pooled in pooled_axes(allowed, figures):
        _widen(pooled)
    return allowed


def largest_differences(figures: SliceFigures, precision: Precision) -> Array:
    """Per-value bounds for a model without scores. A detector gets none: only its high-scoring boxes matter."""
    allowed = np.full_like(figures.magnitude, _OF_LARGEST_VALUE * precision.leeway * figures.magnitude[0])
    allowed[0] = np.inf
    return allowed


def with_scores_held(bounds: Bounds) -> Bounds:
    """Add the quantizer's own goal, which is stricter than the check: no score moves by more than 0.05."""
    if bounds.largest is not None or bounds.scores is None or not bounds.scores.any():
        return bounds
    return replace(bounds, largest=np.where(bounds.scores, USUAL_NOISE_SHARE * bounds.rules.leeway, np.inf))


def without_budget(bounds: Bounds) -> Bounds:
    """Drop the bound on the whole output's noise, for a caller that judges it. Slice and decision rules remain."""
    return bounds if bounds.rms is None else replace(bounds, rms=np.concatenate([[np.inf], bounds.rms[1:]]))


def _of_variation(leeway: float) -> float:
    return min(_OF_VARIATION * leeway, max(_MOST_OF_VARIATION, USUAL_NOISE_SHARE * leeway))


def _score_floor(figures: SliceFigures, leeway: float) -> Array:
    return np.asarray(np.maximum(_STEP, _LONE_SCORE_CHANGE * leeway / np.sqrt(figures.sizes)))


def _of_slices(figures: SliceFigures, leeway: float) -> Array:
    variation = np.where(figures.few & ~figures.scores, figures.rms, figures.deviation)
    allowed = np.maximum(_of_variation(leeway) * variation, USUAL_NOISE_SHARE * leeway * figures.rms)
    return np.asarray(np.maximum(allowed, np.where(figures.scores, _score_floor(figures, leeway), 0.0)))


def _of_the_whole(figures: SliceFigures, precision: Precision) -> float:
    share = precision.noise_share or 0.0
    allowed = share * float(figures.rms[0])
    if not figures.scores[0] or share < USUAL_NOISE_SHARE:
        return allowed
    # When a detector finds little, its scores are so low that a harmless change is large relative to them.
    step = _STEP if figures.magnitude[0] < _LOW_SCORES else 0.0
    return max(allowed, step, _LONE_SCORE_CHANGE * precision.leeway / 2 / float(np.sqrt(figures.sizes[0])))


def _distance(one: Array, other: Array) -> float:
    with np.errstate(invalid="ignore"):
        difference = np.subtract(one, other, dtype=np.float64)
    return slices.whole_rms(np.nan_to_num(difference, nan=0.0, posinf=0.0, neginf=0.0))


def _widen(pooled: PooledAxis) -> None:
    """Widen small slices' bounds. A tensor has one quantization step, so they are as noisy as their neighbours."""
    own, span, length = pooled.figures, pooled.span, len(pooled.allowed)
    widened, scores = np.maximum(pooled.allowed, pooled.typical), own.scores[span]
    sparse = 2 * own.nonzero[span] < own.sizes[span]
    if (live := widened[(own.nonzero[span] > 0) & ~scores]).size:
        lent, unknown = 2 * np.median(live), pooled.seen < _ENOUGH_SEEN
        if length <= SHORT_AXIS:
            lent, borrows = live.max(), unknown
        elif length <= _LONGEST_CHANNEL_AXIS and pooled.axis == (1 if len(own.shape) > 3 else len(own.shape) - 1):
            borrows = unknown | sparse | (pooled.typical > _QUIET_CHANNEL * lent)
        else:
            borrows = np.ones(length, bool)
        widened = np.where(borrows & ~scores, np.maximum(widened, lent), widened)
    np.copyto(pooled.allowed, widened, where=own.few[span] | sparse | (length > _LONG_AXIS))
