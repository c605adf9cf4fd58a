"""Chooses the shapes that pnnx traces, and finds the shapes at which its result answers as the ONNX model does.

pnnx writes a graph even where it has misread an operator, or has taken a free size for a constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from operator import not_
from pathlib import Path

import numpy as np

from edgehaul.check.host_runtime import load_on_host
from edgehaul.compiler.ncnn.programs import OTHER_BACKEND, PNNX
from edgehaul.samples.shapes import Shapes, shape_choices
from edgehaul_core.errors import CompileError, InvalidInputError, UnsupportedModelError
from edgehaul_core.formats.ncnn_model import FreeSizes
from edgehaul_core.tensors import Tensors, TensorSpec, format_shape

_UNITS = (32, 64)
"""Networks that halve a picture and join the scales again take only multiples of one of these."""
_SMALL_SIZES = (96, 64, 48, 32, 24, 16, 8, 4, 2, 1)
_GROSS_ERROR = 0.01
"""A share of the largest value. This finds a wrong graph; the release's check judges the precision."""
_FIX_SIZES = "Fix the sizes with --input-shape."


@dataclass(frozen=True)
class Trial:
    inputs: Tensors
    expected: Tensors

    @property
    def shapes(self) -> Shapes:
        return tuple(array.shape for array in self.inputs.values())

    def fault(self, answer: Tensors | str) -> str:
        """Empty if `answer` is right."""
        if isinstance(answer, str):
            return answer
        for name, expected in self.expected.items():
            if answer[name].shape != expected.shape:
                return f"{name!r} is {format_shape(answer[name].shape)}, not {format_shape(expected.shape)}"
            finite = np.isfinite(expected)
            error = np.abs(answer[name][finite] - expected[finite]).max(initial=0)
            if not error <= _GROSS_ERROR * (peak := np.abs(expected[finite]).max(initial=0)) + 1e-6:
                return f"{name!r} is off by {error:.3g}, where its values reach {peak:.3g}"
        return ""


class ShapeTrials:
    """Runs the float32 `model`, whose inputs are `specs`. It has two `traces` if it has free sizes, or else one."""

    def __init__(self, model: Path, specs: Sequence[TensorSpec]) -> None:
        self._run, self._specs, self._refusal = load_on_host(model, optimize=True).run, specs, ""
        single, double = (self._shapes((1,), batch) for batch in (1, 2))
        self.by_rows = [one[0] != two[0] for one, two in zip(single, double, strict=True)]
        if any(one[1:] != two[1:] for one, two in zip(single, double, strict=True)):
            raise UnsupportedModelError("ncnn can leave a batch free only on the first axis", hint=_FIX_SIZES)
        self.has_free_sizes = single != self._shapes((2,), 1)
        self._unit, self.traces = self._choose_traces()

    def prove(self, answers: Callable[[Sequence[Tensors]], list[Tensors | str]]) -> FreeSizes | None:
        """Return the free sizes that work. Raises CompileError if the traced shapes, or a batch, go wrong."""
        batch = self._required((2 * self._unit, 3 * self._unit), batch=2) if any(self.by_rows) else []
        untraced = self._required((5 * self._unit, 2 * self._unit)) if self.has_free_sizes else []
        by_multiple, by_size = self._further_trials() if self.has_free_sizes else ({}, {})
        groups = [self.traces + untraced, batch, *by_multiple.values(), *by_size.values()]
        results = iter(answers([trial.inputs for group in groups for trial in group]))
        usual, batched, *further = (max([each.fault(next(results)) for each in group], default="") for group in groups)
        if usual:
            hint = f"{_FIX_SIZES} If it still fails, choose another back end." if untraced else OTHER_BACKEND
            raise CompileError(f"ncnn does not run what {PNNX} made of the model correctly: {usual}", hint=hint)
        if batched:
            raise CompileError(
                f"ncnn computes a batch row by row, which changes the result: {batched}", hint=_FIX_SIZES
            )
        if not self.has_free_sizes:
            return None
        multiple = _last_passed(self._unit, by_multiple, further[: len(by_multiple)])
        smallest = _last_passed(2 * self._unit, by_size, further[len(by_multiple) :])
        return FreeSizes(smallest + -smallest % multiple, multiple)

    def _further_trials(self) -> tuple[dict[int, list[Trial]], dict[int, list[Trial]]]:
        """Those for ever finer multiples, and for ever smaller sizes. Each series ends where the ONNX model refuses."""
        base = 2 * self._unit
        steps = [self._unit >> shift for shift in range(1, self._unit.bit_length())]
        # Adding a step sets one low bit of a size, and subtracting it sets those above it too.
        by_multiple = self._while_taken({n: [(base + n, base - n), (base - n, base + n)] for n in steps})
        multiple = min(by_multiple, default=self._unit)
        return by_multiple, self._while_taken({n: [(n, n)] for n in _SMALL_SIZES if n < base and n % multiple == 0})

    def _required(self, size: Sequence[int], batch: int = 1) -> list[Trial]:
        if trials := self._trials([size], batch):
            return trials
        free = "batch is" if batch > 1 else "sizes are"
        raise UnsupportedModelError(f"the model's {free} free, and yet {self._refusal}", hint=_FIX_SIZES)

    def _choose_traces(self) -> tuple[int, list[Trial]]:
        for unit in _UNITS:
            # The two differ in each side, in their area and in their proportions.
            sizes = [(2 * unit, 3 * unit), (3 * unit, 4 * unit)]
            if traces := self._trials(sizes if self.has_free_sizes else sizes[:1]):
                return unit, traces
        if self.has_free_sizes:
            raise UnsupportedModelError(
                f"pnnx must trace the model's free sizes, and at the usual ones {self._refusal}", hint=_FIX_SIZES
            )
        raise UnsupportedModelError(
            f"pnnx must trace the model on generated inputs, and {self._refusal}", hint=OTHER_BACKEND
        )

    def _while_taken(self, groups: Mapping[int, Sequence[Sequence[int]]]) -> dict[int, list[Trial]]:
        return dict(zip(groups, takewhile(bool, map(self._trials, groups.values())), strict=False))

    def _trials(self, sizes: Sequence[Sequence[int]], batch: int = 1) -> list[Trial]:
        """One for each of `sizes`, or none unless the ONNX model takes them all."""
        trials, random = [], np.random.default_rng(0)
        for size in sizes:
            shapes = zip(self._specs, self._shapes(size, batch), strict=True)
            inputs = {spec.name: random.random(shape, np.float32) for spec, shape in shapes}
            try:
                trials.append(Trial(inputs, self._run(inputs)))
            except InvalidInputError as error:
                self._refusal = error.message
                return []
        return trials

    def _shapes(self, sizes: Sequence[int], batch: int) -> Shapes:
        with suppress(IndexError):
            return shape_choices(self._specs, [sizes], batch)[0]
        raise UnsupportedModelError("the model's inputs are too large to trace for ncnn", hint=_FIX_SIZES)


def _last_passed(start: int, values: Iterable[int], faults: Sequence[str]) -> int:
    """The last of the falling `values` before the first fault."""
    return min([start, *(value for value, _ in zip(values, takewhile(not_, faults), strict=False))])
