"""Deriving each sample's bounds from the expected values, the precision and the measured noise.

docs/check.md gives these rules in words, and `make bench PARTS=check` measures what they catch and what they refuse.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgehaul.checking import roles
from edgehaul.checking.noise import Noise
from edgehaul.checking.precision import FLOAT32, Precision
from edgehaul.checking.roles import Listing
from edgehaul.checking.traits import Traits
from edgehaul_core.comparison import ABSOLUTE_TOLERANCE, FLOAT16_TOLERANCE, FLOAT32_TOLERANCE, slices
from edgehaul_core.comparison.bounds import Bounds, Rules, as_numbers, is_quantized_output
from edgehaul_core.comparison.judge import specials
from edgehaul_core.tensors import Array, Tensors

SCORE_SHARE = 0.05
"""The noise that the default budget of 26 dB allows, and the change of a score that does no harm."""
_SCORE_STEP = 1 / 256
_FEW_VALUES = 16
"""A slice with fewer may be small by chance, and so does not show its own scale."""
_SHORT_AXIS, _CHANNEL_AXIS = 16, 128
_MIN_POOLED_VALUES = 8
_PICTURE_LEVELS = 32
"""An 8-bit output with more distinct values holds quantities, and not labels."""


@dataclass(frozen=True)
class _Figures:
    """Of one sample's output, for each slice. Masks and values that are not finite are left out."""

    shape: tuple[int, ...]
    magnitude: Array
    spread: Array
    rms: Array
    deviation: Array
    nonzero: Array
    scores: Array

    @classmethod
    def of(cls, values: Array, special: Array, scores: Array) -> _Figures:
        """`values` is 0 where it is `special`."""
        highest, lowest = (
            sign * slices.reduced(np.where(special, -np.inf, sign * values), np.maximum, -np.inf) for sign in (1, -1)
        )
        count = np.maximum(slices.sizes(values.shape) - slices.reduced(special, np.add, 0), 1)
        rms = slices.rms(values)
        kept_rms, mean = rms * np.sqrt(slices.sizes(values.shape) / count), slices.reduced(values, np.add) / count
        deviation = np.sqrt(np.maximum(kept_rms - np.abs(mean), 0)) * np.sqrt(kept_rms + np.abs(mean))
        magnitude, spread = np.maximum(np.maximum(highest, -lowest), 0), np.maximum(highest - lowest, 0)
        return cls(values.shape, magnitude, spread, rms, deviation, slices.reduced(values != 0, np.add, 0), scores)

    @property
    def few(self) -> Array:
        return np.asarray(self.nonzero < _FEW_VALUES)


def derive_bounds(
    expected: Sequence[Tensors],
    contrasts: Sequence[Tensors],
    noise: Sequence[dict[str, Noise]],
    listings: Sequence[Listing],
    traits: Traits,
    precision: Precision,
) -> tuple[dict[str, Bounds], ...]:
    """`contrasts` are the answers to a few unlike inputs, which show how much of an output responds to the input.

    The other sequences have an entry for each sample. That of `noise` lacks the outputs that were not measured.
    """
    bounds: tuple[dict[str, Bounds], ...] = tuple({} for _ in expected)
    for name in dict.fromkeys(name for outputs in expected for name in outputs):
        indices = [index for index, outputs in enumerate(expected) if name in outputs]
        measured = [noise[index].get(name) for index in indices]
        arrays, others = (
            [expected[index][name] for index in indices],
            [each[name] for each in contrasts if name in each],
        )
        derived = _Output(name, arrays, others, measured, traits, precision).bounds()
        for index, entry, own_noise in zip(indices, derived, measured, strict=True):
            bounds[index][name] = replace(
                entry, rules=_listed(name, entry.rules, listings[index], own_noise, precision)
            )
    return bounds


def with_scores_held(bounds: Bounds) -> Bounds:
    """What the quantizer aims for, beyond what the check demands: no score moves by more than `SCORE_SHARE`."""
    if bounds.largest is not None or bounds.scores is None or not bounds.scores.any():
        return bounds
    return replace(bounds, largest=np.where(bounds.scores, SCORE_SHARE * bounds.rules.leeway, np.inf))


def without_budget(bounds: Bounds) -> Bounds:
    """Only the rules for parts and decisions, for a caller that judges the whole output's noise itself."""
    return bounds if bounds.rms is None else replace(bounds, rms=np.concatenate([[np.inf], bounds.rms[1:]]))


def _leeway(precision: Precision) -> float:
    """A looser budget than the default also loosens the rules for parts and decisions; a tighter one does not."""
    return max((precision.noise_share or precision.relative or 0.0) / SCORE_SHARE, 1.0)


def _distance(one: Array, other: Array) -> float:
    with np.errstate(invalid="ignore"):
        difference = np.nan_to_num(np.subtract(one, other, dtype=np.float64), nan=0.0, posinf=0.0, neginf=0.0)
    return float(slices.whole_rms(difference))


def _listed(name: str, rules: Rules, listing: Listing, noise: Noise | None, precision: Precision) -> Rules:
    if name not in listing.axes:
        return replace(rules, counts=name in listing.counts)
    usual = FLOAT32_TOLERANCE if precision.floats == FLOAT32 else 2 * FLOAT16_TOLERANCE
    tie = SCORE_SHARE * _leeway(precision) if precision.noise_share else max(usual, precision.relative or 0.0)
    strays = 2 * noise.strays if noise else 0
    return replace(rules, list_axis=listing.axes[name], class_axis=None, tie=tie, strays=strays)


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
        if self._holds_labels():
            return [
                Bounds(rules=Rules(strays=self._strays(*pair))) for pair in zip(self.arrays, self.noise, strict=True)
            ]
        figures, rules = self._study()
        pairs = list(zip(figures, self.noise, strict=True))
        if self.precision.noise_share:
            allowed = self._widened(list(map(self._quantized_rms, self.arrays, figures, self.noise)), figures)
            return [
                Bounds(self._quantized_largest(f), rms, f.scores, rule)
                for rms, f, rule in zip(allowed, figures, rules, strict=True)
            ]
        allowed = self._widened([self._largest(*pair) for pair in pairs], figures)
        return [
            Bounds(self._as_asked(largest, f), self._float16_rms(f, noise), f.scores, rule)
            for largest, (f, noise), rule in zip(allowed, pairs, rules, strict=True)
        ]

    def _holds_labels(self) -> bool:
        first = self.arrays[0]
        if is_quantized_output(self.name, first, self.precision.tolerance):
            return False
        if first.dtype.name in ("int8", "uint8"):
            return all(len(np.unique(array)) <= _PICTURE_LEVELS for array in self.arrays)
        return first.dtype.kind != "f" or self.traits.of(self.name).discrete

    def _strays(self, array: Array, noise: Noise | None) -> int:
        """Among many labels, a few lie so near a boundary that rounding turns them."""
        precision = self.precision
        share = 1e-4 if precision.floats == FLOAT32 else 1e-2
        share = 2 * SCORE_SHARE * _leeway(precision) if precision.noise_share else share
        # The commonest label is the background, and must not hide the rest.
        foreground = array.size - np.unique(array, return_counts=True)[1].max(initial=0)
        return int(share * foreground) + (min(3 * noise.strays, array.size) if noise else 0)

    def _study(self) -> tuple[list[_Figures], list[Rules]]:
        precision = self.precision
        samples = [as_numbers(self.name, array, precision.tolerance) for array in self.arrays]
        # A converter clamps a mask to what its type holds.
        ceiling = None if precision.floats == FLOAT32 and not precision.noise_share else roles.HIGHEST_MASK
        shared = Rules(masked_below=roles.masked_below(samples), mask_ceiling=ceiling, leeway=_leeway(precision))
        rules, masks = [shared] * len(samples), [specials(values, shared) for values in samples]
        for values, mask in zip(samples, masks, strict=True):
            values[mask] = 0.0
        scores = [flags & self.traits.squashes for flags in roles.score_slices(samples)]
        if precision.noise_share:
            axes = [roles.class_axis(*pair, self.traits.of(self.name)) for pair in zip(samples, scores, strict=True)]
            kept = precision.keeps_top_class and None not in axes
            rules = [
                replace(rule, thresholds=precision.keeps_top_class, class_axis=axis if kept else None)
                for rule, axis in zip(rules, axes, strict=True)
            ]
        return list(map(_Figures.of, samples, masks, scores)), rules

    def _largest(self, figures: _Figures, noise: Noise | None) -> Array:
        precision, magnitude = self.precision, figures.magnitude
        scale = min(magnitude[0], 1.0)
        # Kernels approximate a sigmoid to about 1e-7. Stored answers may have been rounded to a few decimals.
        floor = 2e-6 + 1e-4 * scale * precision.stored_answers
        level = float(self.arrays[0].dtype.kind != "f")
        if precision.floats == FLOAT32:
            # A large offset must not hide the variation on top of it.
            varying = np.where(slices.sizes(figures.shape) < 2, magnitude, figures.spread + 0.1 * magnitude)
            own = FLOAT32_TOLERANCE * np.minimum(magnitude, varying)
            return np.asarray(floor + level + own + (8 * noise.largest if noise else 0))
        floors = floor + level + np.where(figures.scores, 5e-4, 1e-4 * scale)
        if noise:
            return np.asarray(floors + 3e-3 * magnitude + 4 * noise.largest)
        return np.asarray(floors + np.minimum(FLOAT16_TOLERANCE * magnitude[0], 0.1 * magnitude + 2e-3 * scale))

    def _float16_rms(self, figures: _Figures, noise: Noise | None) -> Array | None:
        """The largest of many rounding errors is far above the typical one, so a small fault throughout shows here."""
        if self.precision.floats == FLOAT32 or not noise or self.precision.relative is not None:
            return None
        floor = np.where(figures.scores, 5e-4, 1e-4 * min(figures.magnitude[0], 1.0)) + 2e-6
        floor += 0.5 * (self.arrays[0].dtype.kind != "f")
        return np.where(figures.few, np.inf, floor + 2e-3 * figures.rms + 2 * noise.rms)

    def _as_asked(self, largest: Array, figures: _Figures) -> Array:
        """`--tolerance` bounds the whole output. It loosens the slices alike, and never tightens them."""
        if (relative := self.precision.relative) is None:
            return largest
        asked = self._widened(
            [relative * (figures.magnitude + SCORE_SHARE * min(figures.magnitude[0], 1.0))], [figures]
        )
        return np.concatenate([[ABSOLUTE_TOLERANCE + relative * figures.magnitude[0]], np.maximum(largest, *asked)[1:]])

    def _quantized_largest(self, figures: _Figures) -> Array | None:
        """In a model that gives no scores every value counts, while a detector's boxes count only where it scores."""
        if self.traits.squashes:
            return None
        allowed = np.full_like(figures.magnitude, 2 * SCORE_SHARE * _leeway(self.precision) * figures.magnitude[0])
        allowed[0] = np.inf
        return allowed

    def _quantized_rms(self, array: Array, figures: _Figures, noise: Noise | None) -> Array:
        precision, share = self.precision, SCORE_SHARE * _leeway(self.precision)
        variation = np.where(figures.few & ~figures.scores, figures.rms, figures.deviation)
        of_variation = min(6 * share, max(0.7, share))
        allowed = np.maximum(of_variation * variation, share * figures.rms)
        # Scores are rounded to a 256th, and one of them may move by three times what many do.
        score_floor = np.maximum(_SCORE_STEP, 3 * share / np.sqrt(slices.sizes(figures.shape)))
        allowed = np.maximum(allowed, np.where(figures.scores, score_floor, 0.0))
        allowed[0] = (precision.noise_share or 0.0) * figures.rms[0]
        if figures.scores[0] and allowed[0] >= 0.99 * SCORE_SHARE * figures.rms[0]:
            # Where a detector finds little, a harmless change is large beside its scores.
            allowed[0] = max(
                allowed[0], _SCORE_STEP * (figures.magnitude[0] < 0.5), 1.5 * share / np.sqrt(max(array.size, 1))
            )
        # What every answer has in common, such as a detector's anchors, must not hide the response to the input.
        if responses := [
            _distance(array, other) for other in self.contrasts if other is not array and other.shape == array.shape
        ]:
            least = max(figures.spread[0] * _SCORE_STEP / 2, score_floor[0] * figures.scores[0])
            allowed[0] = min(allowed[0], max(of_variation * max(responses), least))
        if noise and not precision.budget_is_given:
            allowed = np.maximum(allowed, 3 * noise.rms)
        return np.asarray(allowed)

    def _widened(self, allowed: list[Array], figures: list[_Figures]) -> list[Array]:
        """A slice that cannot show its own scale takes it from the other samples, and from the slices beside it."""
        alike: dict[tuple[int, int, int], list[tuple[Array, _Figures, slice]]] = {}
        for vector, own in zip(allowed, figures, strict=True):
            for axis, span in slices.spans(own.shape):
                alike.setdefault((len(own.shape), axis, own.shape[axis]), []).append((vector, own, span))
        for members in alike.values():
            typical = np.median([vector[span] for vector, _, span in members], axis=0)
            pooled = np.sum([own.nonzero[span] for _, own, span in members], axis=0)
            for vector, own, span in members:
                weak = own.few[span]
                if self.precision.noise_share:
                    sparse = 2 * own.nonzero[span] < slices.sizes(own.shape)[span]
                    weak = weak | sparse | (len(weak) > _CHANNEL_AXIS)
                widened = np.maximum(vector[span], typical)
                floor = self._floor(widened, own, span, pooled)
                vector[span] = np.where(weak, np.maximum(widened, floor), vector[span])
        return allowed

    def _floor(self, allowed: Array, figures: _Figures, span: slice, pooled: Array) -> Array:
        """What the slices of one axis lend each other. Boxes lend scores nothing."""
        precision, scores = self.precision, figures.scores[span]
        live = allowed[(figures.nonzero[span] > 0) & ~(scores & bool(precision.noise_share))]
        if not live.size:
            return np.zeros_like(allowed)
        if precision.noise_share:
            lent = 2 * np.median(live) if len(allowed) > _SHORT_AXIS else live.max() * (pooled < _MIN_POOLED_VALUES)
            return np.where(scores, 0.0, lent)
        if len(allowed) > _SHORT_AXIS:
            return np.full_like(allowed, np.quantile(live, 0.1, method="lower"))
        share = max(FLOAT32_TOLERANCE if precision.floats == FLOAT32 else FLOAT16_TOLERANCE, precision.relative or 0.0)
        return np.asarray(np.minimum(live.max(), 2 * share * np.maximum(figures.magnitude[span], 1.0)))
