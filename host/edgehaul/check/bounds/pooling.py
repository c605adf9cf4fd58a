"""Pools the bounds of all samples, for slices that are too short to show their own scale."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgehaul.check.bounds.figures import SliceFigures
from edgehaul_core.comparison import slices
from edgehaul_core.tensors import Array

SHORT_AXIS = 16
"""An axis with more slices than this has enough for a quantile."""


@dataclass(frozen=True)
class PooledAxis:
    """The slices of one axis on one sample. `allowed` is a view of that sample's bounds, for the caller to widen.

    `typical` is each slice's median bound over all samples, rescaled to this sample. `seen` counts the slice's nonzero
    values in all samples.
    """

    figures: SliceFigures
    axis: int
    span: slice
    allowed: Array
    typical: Array
    seen: Array


def pooled_axes(allowed: Sequence[Array], figures: Sequence[SliceFigures]) -> Iterator[PooledAxis]:
    """Yield every axis of every sample, pooled with the samples in which it has the same position and length."""
    alike: dict[tuple[int, int, int], list[tuple[Array, SliceFigures, slice]]] = {}
    for vector, own in zip(allowed, figures, strict=True):
        for axis, span in slices.spans(own.shape):
            alike.setdefault((len(own.shape), axis, own.shape[axis]), []).append((vector[span], own, span))
    for (_, axis, _), members in alike.items():
        bounds = np.array([vector for vector, _, _ in members])
        nonzero = np.array([own.nonzero[span] for _, own, span in members])
        # Normalize each sample, since one may have 255 times the range of another.
        levels = np.nan_to_num(bounds.mean(1, keepdims=True), nan=0.0, posinf=0.0)
        levels[levels == 0] = 1.0
        ordered = np.sort(np.where(nonzero > 0, bounds / levels, np.inf), axis=0)
        counts = np.count_nonzero(nonzero, axis=0)
        median = np.where(counts > 0, np.take_along_axis(ordered, (counts // 2)[np.newaxis], 0)[0], 0.0)
        for (vector, own, span), level in zip(members, levels, strict=True):
            yield PooledAxis(own, axis, span, vector, median * level, nonzero.sum(0))
