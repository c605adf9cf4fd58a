"""Infers from an output's values and the graph's traits whether it holds masks, scores or classes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgehaul.check.traits import OutputTraits
from edgehaul_core.comparison import slices
from edgehaul_core.comparison.detections import BOX_WIDTH
from edgehaul_core.tensors import Array

HIGHEST_MASK = -9000.0
"""Models mask with -10000, with -1e9, or with the lowest number of their type."""
_MASK_GAP = 30
_MIN_SCORES = 8
"""Fewer values than this may all lie between 0 and 1 by chance."""


def masked_below(samples: Sequence[Array]) -> float | None:
    """Return the threshold for mask values, if any. They are the same on all samples, and far below other values."""
    finite = [values[np.isfinite(values)] for values in samples]
    limit = 0.98 * min(float(values.min(initial=0.0)) for values in finite)
    if limit > HIGHEST_MASK:
        return None
    others = max(float(np.abs(values[values > limit]).max(initial=0.0)) for values in finite)
    return limit if 0 < others * _MASK_GAP < -limit else None


def score_slices(samples: Sequence[Array]) -> list[Array]:
    """For each sample, mark the slices that hold probabilities: all of them, some along one axis, or none."""
    unit = [slices.reduced((values < 0) | (values > 1), np.logical_or, False) == 0 for values in samples]
    if all(flags[0] for flags in unit):
        return unit
    found = [np.zeros_like(flags) for flags in unit]
    layouts = [dict(slices.spans(values.shape)) for values in samples]
    best_share = 0.0
    for axis in layouts[0]:
        sizes = {values.shape[axis] if axis in layout else 0 for values, layout in zip(samples, layouts, strict=True)}
        if len(sizes) > 1:
            continue
        everywhere = np.all([flags[layout[axis]] for flags, layout in zip(unit, layouts, strict=True)], axis=0)
        certain = sum(values.size for values in samples) >= _MIN_SCORES * len(everywhere)
        follows_a_box = everywhere[: BOX_WIDTH + 1].tolist() == [False] * BOX_WIDTH + [True]
        if (certain or follows_a_box) and everywhere.mean() > best_share:
            best_share = everywhere.mean()
            for flags, layout in zip(found, layouts, strict=True):
                flags[:] = False
                flags[layout[axis]] = everywhere
    return found


def class_axis(values: Array, scores: Array, traits: OutputTraits) -> int | None:
    """Return the axis along which probabilities add up to 1, or the class axis of a classifier's logits."""
    axes = [axis for axis, _ in slices.spans(values.shape)]
    if not values.size or not axes or traits.filtered or traits.top_k:
        return None
    # 8-bit probabilities add up to 256, minus rounding losses.
    total = 1 if scores[0] else 256
    for axis in reversed(axes) if values.min() >= 0 else ():
        if np.allclose(values.sum(axis), total, rtol=0.05):
            return axis
    is_row = axes[-1] == 1 and len(axes) <= 2
    return axes[-1] if not scores.any() and (traits.logits or (traits.logits is None and is_row)) else None
