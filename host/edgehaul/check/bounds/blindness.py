"""Finds outputs that the samples do not exercise. Matching the reference proves nothing about such an output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgehaul.check.traits import Traits
from edgehaul_core.comparison import Tolerance, slices
from edgehaul_core.comparison.bounds import Bounds
from edgehaul_core.comparison.detections import BOX_WIDTH
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.tensors import Array, Tensors

_SATURATED = 1e-4
"""Within this distance of 0, 1 or -1, the output of a sigmoid or tanh no longer reflects its input."""
_MANY = 8


def idleness(arrays: Sequence[Array], traits: Traits) -> str | None:
    """Return "empty", "not finite", "constant" or "saturated" if an output is that on all samples, else None."""
    if not any(array.size for array in arrays):
        return "empty"
    if arrays[0].dtype.kind not in "fiu":
        return "constant" if _is_uniform(arrays) else None
    finite = [values for array in arrays if (values := array[np.isfinite(array)]).size]
    if not finite:
        return "not finite"
    lowest, highest = min(values.min() for values in finite), max(values.max() for values in finite)
    count = sum(values.size for values in finite)
    if lowest == highest and count > 1:
        return "constant"
    if not traits.saturates:
        return None
    squashed = arrays[0].dtype.kind == "f" and max(-lowest, highest) < 1 + _SATURATED
    if squashed and all((np.abs(values - np.rint(values)) < _SATURATED).all() for values in finite):
        return "saturated"
    at_the_ends = count >= _MANY and all(((values == lowest) | (values == highest)).all() for values in finite)
    return "saturated" if at_the_ends else None


@dataclass(frozen=True)
class SampleCoverage:
    """Judges whether the samples can reveal a fault. `contrasts` are the outputs for a few different inputs."""

    expected: Sequence[Tensors]
    bounds: Sequence[Mapping[str, Bounds]]
    tolerance: Tolerance
    traits: Traits
    contrasts: Sequence[Tensors]

    def faults(self) -> Iterator[str]:
        """Yield a description of each output that the samples do not exercise."""
        for name, pairs in self._by_output.items():
            if not (self.traits.of(name).constant or self._labels_a_list(name)):
                holds_labels = pairs[0][1].holds_labels
                if fault := self._label_fault(name) if holds_labels else self._number_fault(name):
                    yield f"output {name!r} {fault}"

    @cached_property
    def _by_output(self) -> dict[str, list[tuple[Array, Bounds]]]:
        """Each output's expected array and bounds, for every sample that has it."""
        found: dict[str, list[tuple[Array, Bounds]]] = {}
        for outputs, bounds in zip(self.expected, self.bounds, strict=True):
            for name, array in outputs.items():
                found.setdefault(name, []).append((array, bounds[name]))
        return found

    def _labels_a_list(self, name: str) -> bool:
        """Whether the output holds the classes or the count of a non-empty list. Either may be constant."""
        pairs = self._by_output[name]
        if not any(bounds.rules.list_axis is not None or bounds.rules.counts for _, bounds in pairs):
            return False
        return all((array == np.rint(array)).all() for array, _ in pairs) and any(
            entry.rules.list_axis is not None and outputs[other].any()
            for outputs, bounds in zip(self.expected, self.bounds, strict=True)
            for other, entry in bounds.items()
        )

    def _label_fault(self, name: str) -> str | None:
        pairs = self._by_output[name]
        arrays = [array for array, _ in pairs]
        count = sum(array.size for array in arrays)
        if not count:
            return "is empty"
        if all(bounds.rules.list_axis is None and 2 * bounds.rules.strays >= array.size for array, bounds in pairs):
            return "changes with rounding alone"
        is_constant = _is_uniform(arrays) or (count == 1 and not any(array.any() for array in arrays))
        return "is constant" if is_constant and not self._is_a_top_class(name) else None

    def _is_a_top_class(self, name: str) -> bool:
        """Whether another output holds class scores for these labels, and its top class is constant too."""

        def top_classes(outputs: Tensors, other: str) -> Array | None:
            scores = outputs.get(other)
            if name not in outputs or scores is None or scores.dtype.kind != "f" or scores.size <= outputs[name].size:
                return None
            axes = [axis for axis, size in enumerate(scores.shape) if size * outputs[name].size == scores.size]
            return scores.argmax(axes[-1]).ravel() if axes else None

        for other in self.expected[0]:
            found = [top for outputs in self.expected if (top := top_classes(outputs, other)) is not None]
            if len(found) == len(self.expected) and np.ptp(np.concatenate(found)) == 0:
                return True
        return False

    def _number_fault(self, name: str) -> str | None:
        pairs = self._by_output[name]
        if idle := idleness([array for array, _ in pairs], self.traits):
            return f"is {idle}"
        if self._all_pass(name, self._halved_responses(name)):
            return "hardly changes with the input"
        scores = _detection_scores(pairs)
        if scores and self._all_pass(name, self._without(name, *scores)):
            axis, indices = scores
            place = "" if axis is None else f" in {slices.describe(indices, axis, pairs[0][0].ndim)}"
            return f"has no score that rises above the noise{place}"
        return None

    def _all_pass(self, name: str, answers: Iterable[tuple[Array, Array, Bounds]]) -> bool:
        """Whether the check would accept every one of these wrong outputs."""
        return all(
            Judge(self.tolerance).add({name: answer}, {name: array}, {name: bounds})[0].passed
            for answer, array, bounds in answers
        )

    def _halved_responses(self, name: str) -> Iterator[tuple[Array, Array, Bounds]]:
        """Yield outputs halfway to those of another input, as from a model that partly ignores its input."""
        pairs = self._by_output[name]
        others = [each[name] for each in self.contrasts if name in each]
        compared = False
        for array, bounds in pairs:
            for other in others:
                if other is not array and other.shape == array.shape and array.size:
                    compared = True
                    yield array / 2 + other / 2, array, bounds
        for array, bounds in () if compared else pairs:
            finite = array[np.isfinite(array)]
            yield array / 2 + (finite.mean() / 2 if finite.size > 1 else 0), array, bounds

    def _without(self, name: str, axis: int | None, indices: Array) -> Iterator[tuple[Array, Array, Bounds]]:
        """Yield outputs with zeros in the given slices, or everywhere if `axis` is None."""
        for array, bounds in self._by_output[name]:
            answer = array.copy()
            if axis is None:
                answer.fill(0)
            else:
                np.moveaxis(answer, axis, 0)[indices] = 0
            yield answer, array, bounds


def _is_uniform(arrays: Sequence[Array]) -> bool:
    first = next(array for array in arrays if array.size).flat[0]
    return sum(array.size for array in arrays) > 1 and all((array == first).all() for array in arrays)


def _detection_scores(pairs: Sequence[tuple[Array, Bounds]]) -> tuple[int | None, Array] | None:
    """Return the axis and the indices of an output's scores. The axis is None if the output holds only scores.

    Scores right after a box belong to the detection, and later ones to its key points. Slices that are always zero may
    be dead channels, so they count only in the positions where a detector keeps its scores.
    """
    array, bounds = max(pairs, key=lambda pair: pair[0].size)
    if bounds.scores is None or bounds.scores[0]:
        return None if bounds.scores is None else (None, np.empty(0, int))
    for axis, span in slices.spans(array.shape):
        if (indices := np.flatnonzero(bounds.scores[span])).size:
            if indices[0] == BOX_WIDTH:
                return axis, indices[indices - np.arange(len(indices)) == BOX_WIDTH]
            is_last = indices[0] > BOX_WIDTH and indices[-1] == array.shape[axis] - 1
            if is_last or any(each.take(indices, axis).any() for each, _ in pairs):
                return axis, indices
    return None
