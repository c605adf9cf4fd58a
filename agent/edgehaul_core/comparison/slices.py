"""Slices: the elements of a tensor that share one index on one axis.

A figure for each slice is one vector. It starts with the figure of the whole tensor, and goes on axis by axis. Axes
of size 1 are left out, since their only slice is the whole.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from edgehaul_core.tensors import Array

_MAX_NAMED_RUNS = 4


def spans(shape: Sequence[int]) -> Iterator[tuple[int, slice]]:
    """Each axis that has slices, and where their figures lie in a vector."""
    start = 1
    for axis, size in enumerate(shape):
        if size > 1:
            yield axis, slice(start, start + size)
            start += size


def reduced(array: Array, operation: np.ufunc, initial: float = 0.0) -> Array:
    """For each slice, its elements reduced by an operation such as `np.maximum`."""
    parts = [
        operation.reduce(array, tuple(other for other in range(array.ndim) if other != axis), initial=initial)
        for axis, _ in spans(array.shape)
    ]
    whole = operation.reduce(parts[0] if parts else array, None, initial=initial)
    return np.concatenate([[whole], *parts])


def sizes(shape: Sequence[int]) -> Array:
    """How many elements each slice has; at least 1, so that it can divide."""
    total = max(int(np.prod(shape)), 1)
    return np.concatenate([[total], *(np.full(shape[axis], total / shape[axis]) for axis, _ in spans(shape))])


def rms(array: Array) -> Array:
    """The root mean square of each slice."""
    scale = float(np.abs(array).max(initial=0.0)) or 1.0  # Keeps the squares within range.
    return np.asarray(scale * np.sqrt(reduced(np.square(array / scale), np.add) / sizes(array.shape)))


def whole_rms(array: Array) -> float:
    scale = float(np.abs(array).max(initial=0.0)) or 1.0
    return scale * norm(array.ravel() / scale) / math.sqrt(max(array.size, 1))


def dot(one: Array, other: Array) -> float:
    """Of two vectors. BLAS would wake its threads, which then spin and take the cores from a running model."""
    return float(np.einsum("i,i->", one, other, dtype=np.float64))


def norm(vector: Array) -> float:
    return math.sqrt(dot(vector, vector))


def elements_of(chosen: Array, shape: Sequence[int]) -> Array:
    """Which elements lie in any of the `chosen` slices."""
    found = np.full(shape, bool(chosen[0]))
    for axis, span in spans(shape):
        found |= chosen[span].reshape([-1 if other == axis else 1 for other in range(len(shape))])
    return found


def describe(indices: Array, axis: int, rank: int) -> str:
    """Such as "rows 4 to 6 (axis 1)"."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    named = [str(run[0]) if len(run) == 1 else f"{run[0]} to {run[-1]}" for run in runs[:_MAX_NAMED_RUNS]]
    rest = sum(map(len, runs[_MAX_NAMED_RUNS:]))
    noun = {rank - 1: "column", rank - 2: "row"}.get(axis, "slice") + ("s" if len(indices) > 1 else "")
    return f"{noun} {', '.join(named)}{f' and {rest} more' if rest else ''} (axis {axis})"
