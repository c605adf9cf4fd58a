"""What an output holds: masks, scores, classes, or a list of detections. Values and the graph's traits tell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgehaul.checking.traits import OutputTraits, Traits
from edgehaul_core.comparison import slices
from edgehaul_core.comparison.detections import BOX_WIDTH
from edgehaul_core.tensors import Array, Tensors

HIGHEST_MASK = -9000.0
"""Models mask with -10000, with -1e9, or with the lowest number of their type."""
_MASK_GAP = 30
_MIN_SCORES = 8
"""Fewer values may lie between 0 and 1 by chance."""
_MIN_SORTED = 5


@dataclass(frozen=True)
class Listing:
    """The axis along which each output lists selected entries, and the outputs that count those."""

    axes: dict[str, int]
    counts: frozenset[str]


def masked_below(samples: Sequence[Array]) -> float | None:
    """The value up to which an output holds masks: they are alike on all samples, and far beyond the other values."""
    finite = [values[np.isfinite(values)] for values in samples]
    limit = 0.98 * min(float(values.min(initial=0.0)) for values in finite)
    if limit > HIGHEST_MASK:
        return None
    others = max(float(np.abs(values[values > limit]).max(initial=0.0)) for values in finite)
    return limit if 0 < others * _MASK_GAP < -limit else None


def score_slices(samples: Sequence[Array]) -> list[Array]:
    """For each sample, which slices hold probabilities: all, or some along one axis, or none."""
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
    """An axis along which probabilities add up to 1, or that of a classifier's logits."""
    axes = [axis for axis, _ in slices.spans(values.shape)]
    if not values.size or not axes or traits.selected:
        return None
    # Probabilities in 8 bits add up to 256, less what rounding has lost.
    total = 1 if scores[0] else 256
    for axis in reversed(axes) if values.min() >= 0 else ():
        if np.allclose(values.sum(axis), total, rtol=0.05):
            return axis
    is_row = axes[-1] == 1 and len(axes) <= 2
    return axes[-1] if not scores.any() and (traits.logits or (traits.logits is None and is_row)) else None


def listing(inputs: Tensors, outputs: Tensors, traits: Traits) -> Listing:
    """Where the graph does not tell, boxes beside scores in falling order are a list too."""
    numeric = {name: array for name, array in outputs.items() if array.dtype.kind in "fiu"}
    chosen = {name: array for name, array in numeric.items() if traits.of(name).selected}
    if not chosen and _has_boxes(numeric) and any(map(_has_sorted_scores, numeric.values())):
        chosen = numeric
    batches = {1, *(array.shape[0] for array in inputs.values() if array.ndim > 1)}
    has_batch = any(array.ndim > 2 for array in chosen.values()) or (
        all(array.shape[0] in batches for array in chosen.values() if array.ndim)
        and not any(array.ndim == 2 and BOX_WIDTH <= array.shape[1] <= 7 for array in chosen.values())
    )
    axes = {
        name: array.ndim - 1 if traits.of(name).top_k else int(has_batch)
        for name, array in chosen.items()
        if array.ndim > (0 if traits.of(name).top_k else int(has_batch))
    }
    counts = {name for name, array in chosen.items() if name not in axes or _is_count(name, array, chosen, axes)}
    return Listing({name: axis for name, axis in axes.items() if name not in counts}, frozenset(counts))


def _is_count(name: str, array: Array, outputs: Tensors, axes: dict[str, int]) -> bool:
    """One whole number beside a list of another length."""
    lengths = {outputs[other].shape[axis] for other, axis in axes.items()}
    return array.size == array[(slice(None),) * axes[name] + (slice(1),)].size > 0 and len(lengths) > 1


def _has_boxes(outputs: Tensors) -> bool:
    return any(array.ndim in (2, 3) and BOX_WIDTH <= array.shape[-1] <= 7 for array in outputs.values())


def _has_sorted_scores(array: Array) -> bool:
    rows = array.reshape(array.shape[1:]) if array.ndim > 1 and len(array) == 1 else array
    if array.dtype.kind != "f" or rows.ndim not in (1, 2) or len(rows) < _MIN_SORTED or rows.shape[1:] == (BOX_WIDTH,):
        return False
    return any(
        column[0] <= 1 and column[-1] >= 0 and (steps <= 0).all() and np.count_nonzero(steps) >= _MIN_SORTED - 1
        for column in rows.reshape(len(rows), -1).T
        for steps in [np.diff(column)]
    )
