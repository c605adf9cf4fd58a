"""Measuring how far a model's own rounding moves its outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from edgehaul.check.bounds.lists import Listing
from edgehaul_core.comparison import slices
from edgehaul_core.comparison.bounds import Rules
from edgehaul_core.comparison.detections import align
from edgehaul_core.tensors import Array, Tensors

FLOAT32_STEP, FLOAT16_STEP, INT8_STEP = 2.0**-20, 2.0**-10, 2.0**-9
"""For each precision, a relative change of the input that changes the rounding errors throughout a model."""
_CHANGED_LEVELS_SHARE = 0.01
_NEAR = 0.05
"""A list entry whose score moves by less than this counts as the same entry."""


@dataclass(frozen=True)
class Noise:
    """The noise of one output on one sample, as the worst of several runs. The arrays have one value per slice.

    `strays` counts the elements that changed at all, or for a list, the entries that appeared or disappeared.
    """

    largest: Array
    rms: Array
    strays: int


def nudged(sample: Tensors, step: float, seed: int) -> dict[str, Array] | None:
    """Return the sample with each float changed by a relative amount of up to `step`, or None if nothing can change.

    Whole numbers are kept, since they may be sizes or indices. With `INT8_STEP`, a few 8-bit values move by one level.
    """
    random, changed = np.random.default_rng(seed), {}
    for name, array in sample.items():
        if array.dtype.kind == "f":
            with np.errstate(over="ignore", invalid="ignore"):
                moved = array * (1 + np.float32(step) * (2 * random.random(array.shape, np.float32) - 1))
                changed[name] = np.where(array == np.rint(array), array, moved).astype(array.dtype, copy=False)
        elif array.dtype.name in ("int8", "uint8") and step == INT8_STEP:
            changed[name] = np.asarray(array ^ (random.random(array.shape) < _CHANGED_LEVELS_SHARE), array.dtype)
    return {**sample, **changed} if changed else None


def noise_between(exact: Tensors, rounded: Iterable[Tensors], listed: Listing) -> dict[str, Noise]:
    """Measure the noise of the `rounded` runs. It is infinite for an output that changes shape or becomes NaN."""
    rules = {name: Rules(list_axis=axis, tie=_NEAR) for name, axis in listed.axes.items()}
    noise: dict[str, Noise] = {}
    for outputs in rounded:
        unmatched: Mapping[str, int] = {}
        if rules:
            alignment = align(outputs, exact, rules)
            outputs, unmatched = alignment.outputs, alignment.unmatched
        for name, array in exact.items():
            difference = _difference(outputs[name], array)
            strays = max(unmatched.values(), default=0) if name in rules else int(np.count_nonzero(difference))
            largest = slices.reduced(difference, np.maximum)
            found = Noise(largest, slices.rms(difference) if np.isfinite(largest[0]) else largest, strays)
            old = noise.get(name, found)
            noise[name] = Noise(
                np.maximum(old.largest, largest), np.maximum(old.rms, found.rms), max(old.strays, strays)
            )
    return noise


def _difference(output: Array, exact: Array) -> Array:
    if output.shape != exact.shape:
        return np.full(exact.shape, np.inf)
    if exact.dtype.kind not in "fiu":
        return np.asarray(output != exact, np.float64)
    with np.errstate(invalid="ignore"):
        difference = np.abs(np.subtract(output, exact, dtype=np.float64))
    return np.where(np.isfinite(exact), np.nan_to_num(difference, nan=np.inf, posinf=np.inf), 0.0)
