"""The one comparison: of a model's outputs with the expected ones, within the bounds of each sample."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Optional

import numpy as np

from edgehaul_core.comparison import (
    FLOAT32_TOLERANCE,
    MAX_BOUND_SHARE,
    MAX_SNR_DB,
    OutputComparison,
    Tolerance,
    slices,
    worst,
)
from edgehaul_core.comparison.bounds import Bounds, Rules, as_numbers, whole_output_bounds
from edgehaul_core.comparison.decisions import TopClasses, threshold_crossings
from edgehaul_core.comparison.detections import align
from edgehaul_core.tensors import STRING, Array, Tensors, dtype_name, format_shape

_Finding = tuple[float, str]
"""How much of a bound is used, and that in words."""


class Judge:
    """`add` each sample in turn, then ask for the `verdict`."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._samples = 0
        self._worst: tuple[OutputComparison, ...] = ()
        self._classes: dict[str, tuple[TopClasses, float, int]] = {}
        """By output: the counts so far, the leeway, and the first sample on which a top class changed."""

    def add(
        self, outputs: Tensors, expected: Tensors, bounds: Optional[Mapping[str, Bounds]] = None
    ) -> tuple[OutputComparison, ...]:
        """Compare each of the `expected` tensors with the output of its name. Without `bounds`, each as a whole."""
        self._samples += 1
        if bounds is None:
            bounds = {name: whole_output_bounds(name, array, self._tolerance) for name, array in expected.items()}
        found = {name: self._compare(name, outputs.get(name), array, bounds[name]) for name, array in expected.items()}
        if any(not found[name].passed and bounds[name].rules.list_axis is not None for name in expected):
            alignment = align(outputs, expected, {name: bounds[name].rules for name in expected})
            for name, array in expected.items():
                if name in alignment.faults:
                    found[name] = _mismatch(name, alignment.faults[name])
                elif alignment.outputs.get(name) is not outputs.get(name):
                    found[name] = self._compare(name, alignment.outputs[name], array, bounds[name])
        results = tuple(
            entry if entry.passed else replace(entry, detail=f"on sample {self._samples}, {entry.detail}")
            for entry in found.values()
        )
        self._worst = worst([*self._worst, *results])
        return results

    def verdict(self) -> tuple[OutputComparison, ...]:
        """For each output, its worst sample, or how its top classes fared over all samples if that is worse."""
        return tuple(map(self.with_top_classes, self._worst))

    def with_top_classes(self, comparison: OutputComparison) -> OutputComparison:
        """`comparison`, failed if the output's top class has changed too often in the samples so far."""
        if comparison.name not in self._classes or not comparison.passed:
            return comparison
        classes, leeway, first = self._classes[comparison.name]
        if (share := classes.bound_share(leeway)) <= 1:
            return comparison
        return replace(comparison, passed=False, detail=f"from sample {first} on, {classes}", bound_share=share)

    def _compare(self, name: str, output: Optional[Array], reference: Array, bounds: Bounds) -> OutputComparison:
        if output is None:
            return _mismatch(name, "the model gave no such output")
        if output.shape != reference.shape:
            return _mismatch(name, f"shape {format_shape(output.shape)}, expected {format_shape(reference.shape)}")
        if (dtype_name(output) == STRING) != (dtype_name(reference) == STRING):
            return _mismatch(name, f"{dtype_name(output)}, expected {dtype_name(reference)}")
        if bounds.holds_labels:
            return _compare_labels(name, output, reference, bounds.rules)
        ours, theirs = (as_numbers(name, array, self._tolerance) for array in (output, reference))
        if unlike := _unlike_specials(ours, theirs, bounds.rules):
            return _mismatch(name, f"{unlike} of {ours.size} elements are NaN, infinite or masked on one side only")
        special = specials(theirs, bounds.rules)
        if bounds.rules.class_axis is not None and ours.size:
            self._count_classes(
                name, np.where(special, -np.inf, ours), np.where(special, -np.inf, theirs), bounds.rules
            )
        ours[special] = theirs[special] = 0.0
        return _compare_numbers(name, ours, theirs, bounds)

    def _count_classes(self, name: str, output: Array, reference: Array, rules: Rules) -> None:
        assert rules.class_axis is not None
        counted = TopClasses.count(output, reference, rules.class_axis, rules.leeway)
        total, _, first = self._classes.get(name, (TopClasses(), 1.0, 0))
        self._classes[name] = total + counted, rules.leeway, first or (self._samples if counted.changed else 0)


def specials(reference: Array, rules: Rules) -> Array:
    """Which elements are NaN, infinite or masks, and so have no part in any scale or difference."""
    found = ~np.isfinite(reference)
    return np.asarray(found if rules.masked_below is None else found | (reference <= rules.masked_below))


def _mismatch(name: str, detail: str) -> OutputComparison:
    return OutputComparison(name, False, detail, bound_share=MAX_BOUND_SHARE)


def _compare_labels(name: str, output: Array, reference: Array, rules: Rules) -> OutputComparison:
    differing = int(np.count_nonzero((output != reference) & ((output == output) | (reference == reference))))
    allowed = 0 if rules.list_axis is not None else rules.strays
    detail = f"{differing} of {output.size} elements differ" + (f", allowed {allowed}" if allowed else "")
    share = differing / (allowed + 0.5)
    return OutputComparison(name, share <= 1, detail if differing else "equal", bound_share=share)


def _unlike_specials(output: Array, reference: Array, rules: Rules) -> int:
    special = specials(reference, rules) | ~np.isfinite(output)
    ours, theirs = output[special], reference[special]
    alike = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if rules.masked_below is not None:
        ceiling = rules.mask_ceiling
        masked = np.isclose(ours, theirs, FLOAT32_TOLERANCE) if ceiling is None else ours <= ceiling
        alike |= (theirs <= rules.masked_below) & masked
    return int(np.count_nonzero(~alike))


def _compare_numbers(name: str, output: Array, reference: Array, bounds: Bounds) -> OutputComparison:
    difference = np.asarray(np.abs(output - reference))
    largest = float(difference.max(initial=0.0))
    snr_db, cosine = _similarity(output.ravel(), reference.ravel(), largest)
    whole, *parts = _findings(reference, difference, snr_db, bounds)
    findings = [whole, *parts[:1]]
    share = max(used for used, _ in findings)
    # Crossings bind only a quantized model, and help to understand any refusal.
    if bounds.scores is not None and bounds.scores.any() and (bounds.rules.thresholds or share > 1):
        scores = slices.elements_of(bounds.scores, reference.shape)
        findings.append(threshold_crossings(output[scores], reference[scores], bounds.rules.leeway))
        share = max(share, findings[-1][0]) if bounds.rules.thresholds else share
    detail = "; ".join(words for used, words in findings if used > 1) if share > 1 else whole[1]
    return OutputComparison(name, share <= 1, detail, largest, snr_db, cosine, min(share, MAX_BOUND_SHARE))


def _findings(reference: Array, difference: Array, snr_db: float, bounds: Bounds) -> Iterator[_Finding]:
    """That of the whole output, and then one for each axis and measure, the worst first."""
    measures = []
    if bounds.largest is not None:
        measures.append(("largest difference", slices.reduced(difference, np.maximum), bounds.largest))
    if bounds.rms is not None:
        measures.append(("RMS difference", slices.rms(difference), bounds.rms))
    with np.errstate(all="ignore"):
        shares = [np.nan_to_num(measured[: len(allowed)] / allowed) for _, measured, allowed in measures]

    def words(kind: int, index: int) -> str:
        measure, measured, allowed = measures[kind]
        return f"{measure} {measured[index]:.3g}, allowed {allowed[index]:.3g}"

    kind = max(range(len(measures)), key=lambda kind: shares[kind][0])
    if bounds.rms is not None and (bounds.largest is None or np.isinf(bounds.largest[0])):
        needed_db = _ratio_db(slices.whole_rms(reference), float(bounds.rms[0]))
        yield float(shares[kind][0]), f"signal-to-noise ratio {snr_db:.1f} dB, needed {round(needed_db, 1):g} dB"
    else:
        yield float(shares[kind][0]), words(kind if shares[kind][0] > 1 else 0, 0)
    located = []
    for kind, share in enumerate(shares):
        for axis, span in slices.spans(reference.shape) if len(share) > 1 else ():
            index = span.start + int(share[span].argmax())
            failed = np.flatnonzero(share[span] > 1)
            place = slices.describe(failed, axis, reference.ndim) if failed.size else ""
            located.append((float(share[index]), f"in {place}, {words(kind, index)}"))
    yield from sorted(located, reverse=True)


def _ratio_db(signal: float, noise: float) -> float:
    if not noise:
        return MAX_SNR_DB
    return max(min(20 * math.log10(signal / noise), MAX_SNR_DB), -MAX_SNR_DB) if signal / noise else -MAX_SNR_DB


def _similarity(output: Array, reference: Array, difference: float) -> tuple[float, float]:
    """Signal-to-noise ratio and cosine."""
    if not difference:
        return MAX_SNR_DB, 1.0
    scale = max(float(np.abs(reference).max()), difference)  # Keeps the squares within range.
    output, reference = output / scale, reference / scale
    signal = slices.norm(reference)
    lengths = signal * slices.norm(output)
    snr_db = _ratio_db(signal, slices.norm(output - reference))
    return snr_db, slices.dot(output, reference) / lengths if lengths else 0.0
