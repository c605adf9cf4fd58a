"""Whether the samples put every output to the test. Where they do not, agreeing on them proves nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgehaul.checking.traits import Traits
from edgehaul_core.comparison import Tolerance, slices
from edgehaul_core.comparison.bounds import Bounds
from edgehaul_core.comparison.detections import BOX_WIDTH
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.tensors import Array, Tensors

_SATURATED = 1e-4
"""So near to 0, 1 or -1, a sigmoid or a tanh has lost what it was given."""
_MANY = 8
_MANY_LABELS = 64


def idleness(arrays: Sequence[Array], traits: Traits) -> str:
    """Whether one output is "empty", "not finite", "constant" or "saturated" on all of these samples; else empty."""
    if not any(array.size for array in arrays):
        return "empty"
    if arrays[0].dtype.kind not in "fiu":
        return "constant" if _is_uniform(arrays) else ""
    finite = [values for array in arrays if (values := array[np.isfinite(array)]).size]
    if not finite:
        return "not finite"
    lowest, highest = min(values.min() for values in finite), max(values.max() for values in finite)
    count = sum(values.size for values in finite)
    if lowest == highest and count > 1:
        return "constant"
    if not traits.saturates:
        return ""
    squashed = arrays[0].dtype.kind == "f" and max(-lowest, highest) < 1 + _SATURATED
    if squashed and all((np.abs(values - np.rint(values)) < _SATURATED).all() for values in finite):
        return "saturated"
    at_the_ends = count >= _MANY and all(((values == lowest) | (values == highest)).all() for values in finite)
    return "saturated" if at_the_ends else ""


@dataclass(frozen=True)
class Exercise:
    """The expected outputs and their bounds. `contrasts` are the answers to a few unlike inputs."""

    expected: Sequence[Tensors]
    bounds: Sequence[Mapping[str, Bounds]]
    tolerance: Tolerance
    traits: Traits
    contrasts: Sequence[Tensors]

    def faults(self) -> Iterator[str]:
        """A clause for each output that is not put to the test."""
        names = dict.fromkeys(name for outputs in self.expected for name in outputs)
        names = {name: None for name in names if not self.traits.of(name).constant}
        numbers = [name for name in names if not self._of(name)[0][1].holds_labels]
        for name in names:
            rules = self._of(name)[0][1].rules
            # A list may hold one class only, and always be full.
            in_a_list = rules.list_axis is not None or rules.counts
            if (
                in_a_list
                and all((array == np.rint(array)).all() for array, _ in self._of(name))
                and self._has_entries()
            ):
                continue
            if fault := self._number_fault(name) if name in numbers else self._label_fault(name, bool(numbers)):
                yield f"output {name!r} {fault}"

    def _of(self, name: str) -> list[tuple[Array, Bounds]]:
        return [
            (outputs[name], b[name]) for outputs, b in zip(self.expected, self.bounds, strict=True) if name in outputs
        ]

    def _has_entries(self) -> bool:
        return any(
            entry.rules.list_axis is not None and outputs[name].any()
            for outputs, bounds in zip(self.expected, self.bounds, strict=True)
            for name, entry in bounds.items()
        )

    def _label_fault(self, name: str, beside_numbers: bool) -> str:
        """A few labels may well be the same ones, where scores beside them vary."""
        pairs = self._of(name)
        arrays = [array for array, _ in pairs]
        count = sum(array.size for array in arrays)
        if not count:
            return "is empty"
        if all(bounds.rules.list_axis is None and 2 * bounds.rules.strays >= array.size for array, bounds in pairs):
            return "changes with rounding alone"
        if _is_uniform(arrays) and (count >= _MANY_LABELS or not beside_numbers):
            return "is constant"
        return "is constant" if count == 1 and not beside_numbers and not arrays[0].any() else ""

    def _number_fault(self, name: str) -> str:
        pairs = self._of(name)
        if idle := idleness([array for array, _ in pairs], self.traits):
            return f"is {idle}"
        if self._all_pass(name, self._halved_responses(name)):
            return "hardly changes with the input"
        if (place := _score_block(*pairs[0])) is not None and self._all_pass(name, self._without_scores(name)):
            return f"has no score that rises above the noise{place}"
        return ""

    def _all_pass(self, name: str, answers: Iterable[tuple[Array, Array, Bounds]]) -> bool:
        """Whether the check would accept every one of these wrong answers."""
        return all(
            Judge(self.tolerance).add({name: answer}, {name: array}, {name: bounds})[0].passed
            for answer, array, bounds in answers
        )

    def _halved_responses(self, name: str) -> Iterator[tuple[Array, Array, Bounds]]:
        """Answers halfway to those for another input, as from a model that half ignores what it is given."""
        pairs = self._of(name)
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

    def _without_scores(self, name: str) -> Iterator[tuple[Array, Array, Bounds]]:
        for array, bounds in self._of(name):
            assert bounds.scores is not None
            yield np.where(slices.elements_of(bounds.scores, array.shape), 0, array), array, bounds


def _is_uniform(arrays: Sequence[Array]) -> bool:
    first = next(array for array in arrays if array.size).flat[0]
    return sum(array.size for array in arrays) > 1 and all((array == first).all() for array in arrays)


def _score_block(array: Array, bounds: Bounds) -> str | None:
    """Where a detector keeps its scores: everywhere, or in one run of slices before or after its boxes."""
    if bounds.scores is None or bounds.scores[0]:
        return None if bounds.scores is None else ""
    for axis, span in slices.spans(array.shape):
        indices = np.flatnonzero(bounds.scores[span])
        is_run = indices.size and indices[-1] - indices[0] + 1 == indices.size
        if is_run and (indices[0] == BOX_WIDTH or indices[-1] + 1 + BOX_WIDTH == array.shape[axis]):
            return f" in {slices.describe(indices, axis, array.ndim)}"
    return None
