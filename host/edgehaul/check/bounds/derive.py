"""Deriving each sample's bounds from the expected values, the precision and the measured noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgehaul.check.bounds import floats, quantized, roles
from edgehaul.check.bounds.figures import SliceFigures
from edgehaul.check.bounds.lists import Listing
from edgehaul.check.bounds.noise import Noise
from edgehaul.check.precision import FLOAT32, USUAL_NOISE_SHARE, Precision
from edgehaul.check.traits import Traits
from edgehaul_core.comparison.bounds import Bounds, Rules, as_numbers, is_quantized_output
from edgehaul_core.comparison.judge import specials
from edgehaul_core.tensors import Array, Tensors

_PICTURE_LEVELS = 32
"""An 8-bit output with more distinct values than this holds quantities, not labels."""
_LABELS_NOISE_TIMES, _ENTRIES_NOISE_TIMES = 3, 2


@dataclass(frozen=True)
class _Slack:
    """`labels` is the share of a label map's foreground that may differ. Scores within `tie` of each other tie."""

    labels: float
    tie: float

    @classmethod
    def at(cls, precision: Precision) -> _Slack:
        if precision.budgeted:
            return cls(labels=0.1 * precision.leeway, tie=USUAL_NOISE_SHARE * precision.leeway)
        usual = cls(labels=1e-4, tie=1e-3) if precision.floats == FLOAT32 else cls(labels=1e-2, tie=2e-2)
        return replace(usual, tie=max(usual.tie, precision.relative or 0.0))


def derive_bounds(
    expected: Sequence[Tensors],
    contrasts: Sequence[Tensors],
    noise: Sequence[dict[str, Noise]],
    listings: Sequence[Listing],
    traits: Traits,
    precision: Precision,
) -> tuple[dict[str, Bounds], ...]:
    """Return the bounds of each sample's outputs.

    `contrasts` are the outputs for a few different inputs, which show how strongly an output responds to the input. The
    other sequences have one entry per sample. An entry of `noise` omits the outputs that were not measured.
    """
    bounds: tuple[dict[str, Bounds], ...] = tuple({} for _ in expected)
    for name in dict.fromkeys(name for outputs in expected for name in outputs):
        indices = [index for index, outputs in enumerate(expected) if name in outputs]
        measured = [noise[index].get(name) for index in indices]
        arrays = [expected[index][name] for index in indices]
        output = _Output(name, arrays, [each[name] for each in contrasts if name in each], measured, traits, precision)
        for index, entry, own_noise in zip(indices, output.bounds(), measured, strict=True):
            rules = _for_a_list(name, entry.rules, listings[index], own_noise, precision)
            bounds[index][name] = replace(entry, rules=rules)
    return bounds


def _for_a_list(name: str, rules: Rules, listing: Listing, noise: Noise | None, precision: Precision) -> Rules:
    if name not in listing.axes:
        return replace(rules, counts=name in listing.counts)
    strays = _ENTRIES_NOISE_TIMES * noise.strays if noise else 0
    return replace(rules, list_axis=listing.axes[name], class_axis=None, tie=_Slack.at(precision).tie, strays=strays)


@dataclass(frozen=True)
class _Output:
    """One output on all samples."""

    name: str
    arrays: list[Array]
    contrasts: list[Array]
    noise: list[Noise | None]
    traits: Traits
    precision: Precision

    def bounds(self) -> list[Bounds]:
        precision, noise = self.precision, self.noise
        if self._holds_labels():
            return [Bounds(rules=Rules(strays=strays)) for strays in map(self._strays, self.arrays, noise)]
        figures, rules = self._study()
        largest: Sequence[Array | None]
        rms: Sequence[Array | None]
        if precision.budgeted:
            rms = quantized.rms_differences(self.arrays, self.contrasts, figures, noise, precision)
            largest = [
                None if self.traits.squashes else quantized.largest_differences(own, precision) for own in figures
            ]
        else:
            largest = floats.largest_differences(figures, noise, precision)
            rms = [floats.rms_differences(*pair, precision) for pair in zip(figures, noise, strict=True)]
        return list(map(Bounds, largest, rms, (own.scores for own in figures), rules))

    def _holds_labels(self) -> bool:
        first = self.arrays[0]
        if is_quantized_output(self.name, first, self.precision.tolerance):
            return False
        if first.dtype.name in ("int8", "uint8"):
            return all(len(np.unique(array)) <= _PICTURE_LEVELS for array in self.arrays)
        return first.dtype.kind != "f" or self.traits.of(self.name).discrete

    def _strays(self, array: Array, noise: Noise | None) -> int:
        """Return how many labels may differ. In a large map, rounding flips a few that lie near a boundary."""
        # The most common label is the background. Counting it would hide errors in the other labels.
        foreground = array.size - np.unique(array, return_counts=True)[1].max(initial=0)
        measured = min(_LABELS_NOISE_TIMES * noise.strays, array.size) if noise else 0
        return int(_Slack.at(self.precision).labels * foreground) + measured

    def _study(self) -> tuple[list[SliceFigures], list[Rules]]:
        precision = self.precision
        samples = [as_numbers(self.name, array, precision.tolerance) for array in self.arrays]
        # A converter clamps mask values to the range of the narrower type.
        ceiling = None if precision.floats == FLOAT32 and not precision.budgeted else roles.HIGHEST_MASK
        shared = Rules(masked_below=roles.masked_below(samples), mask_ceiling=ceiling, leeway=precision.leeway)
        rules, masks = [shared] * len(samples), [specials(values, shared) for values in samples]
        for values, mask in zip(samples, masks, strict=True):
            values[mask] = 0.0
        scores = [flags & self.traits.squashes for flags in roles.score_slices(samples)]
        # Float bounds are so tight that only a tie can change a decision, so floats need no such rule.
        if precision.budgeted and precision.keeps_decisions:
            axes = [roles.class_axis(*pair, self.traits.of(self.name)) for pair in zip(samples, scores, strict=True)]
            rules = [replace(shared, thresholds=True, class_axis=None if None in axes else axis) for axis in axes]
        step = 0.0 if self.arrays[0].dtype.kind == "f" else 1.0
        return [SliceFigures.of(*each, step) for each in zip(samples, masks, scores, strict=True)], rules
