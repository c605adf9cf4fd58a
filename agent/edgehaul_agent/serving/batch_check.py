"""The on-device check for `--max-batch`: requests may be joined only if no row affects another."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Optional

import numpy as np

from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.worker import batching
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.comparison import describe_failures
from edgehaul_core.comparison.bounds import read_bounds
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.manifest import Sample
from edgehaul_core.tensor_bytes import read_npz
from edgehaul_core.tensors import Array, Tensors

_MAX_SAMPLES = 4
_FLOAT_FACTORS = (0, -8, np.nan)


class _Dependent(Exception):
    """Says why requests cannot be joined."""


def batch_sizes(instance: Instance, max_rows: int) -> Sequence[int]:
    """The rows that a batch of this model may have."""
    return batching.fixed_sizes(max_rows) if instance.builds_per_shape else range(1, max_rows + 1)


def batching_fault(instance: Instance, max_rows: int, keep_going: KeepGoing) -> Optional[str]:
    """Why this model's requests must not be joined, or None if the check's samples show that they may."""
    described = instance.description
    if instance.keeps_state:
        return "the model keeps state"
    for spec in (*described.inputs, *described.outputs):
        if spec.shape is not None and (not spec.shape or isinstance(spec.shape[0], int)):
            return f"{spec.name!r} has no free first axis"
    samples = [(sample, read_npz(instance.folder / sample.inputs)) for sample in instance.manifest.check.samples]
    if not samples:
        return "the release has no check samples with which to show that rows are independent"
    trial = _Trial(instance, max_rows, [inputs for _, inputs in samples], keep_going)
    try:
        for sample, inputs in islice((pair for pair in samples if batching.rows_of(pair[1])), _MAX_SAMPLES):
            trial.require_independent(sample, inputs)
    except _Dependent as fault:
        return str(fault)
    except InvalidInputError as error:
        return f"the model refuses joined samples: {error.message}"
    if unproved := [spec.name for spec in described.outputs if spec.name not in trial.varied]:
        return f"output {unproved[0]!r} is the same for every sample, so nothing shows that its rows are independent"
    return None


class _Trial:
    """`varied` names the outputs that were seen to differ between rows."""

    def __init__(self, instance: Instance, max_rows: int, samples: Sequence[Tensors], keep_going: KeepGoing) -> None:
        self.varied: set[str] = set()
        self._instance, self._max_rows, self._samples, self._keep_going = instance, max_rows, samples, keep_going

    def require_independent(self, sample: Sample, inputs: Tensors) -> None:
        """The sample must give the same bits beside any neighbour, and its usual outputs anywhere in a batch."""
        first, last = self._run([inputs, _first_row(inputs)])[0], self._run([_first_row(inputs), inputs])[1]
        for neighbour in self._neighbours(inputs):
            try:
                (before, other), (_, after) = self._run([inputs, neighbour]), self._run([neighbour, inputs])
            except InvalidInputError:
                continue  # When serving, such a batch is run again request by request.
            if name := _differing(before, first) or _differing(after, last):
                raise _Dependent(f"output {name!r} of one row changes with the other rows of the batch")
            self.varied |= {
                name for name in other if _is_finite(other[name]) and not _equal(other[name], first[name][:1])
            }
        alone, _ = self._instance.run(inputs, self._keep_going, first=True)
        bounds = read_bounds(self._instance.folder / sample.bounds) if sample.bounds else None
        judge = Judge(self._instance.manifest.check.tolerance)
        for outputs in (first, last, *self._at_end_of_batches(inputs)):
            judge.add(outputs, {name: alone[name] for name in bounds or alone}, bounds)
        if failures := describe_failures(judge.verdict()):
            raise _Dependent(f"a sample gives other outputs in a batch than alone: {failures}")

    def _at_end_of_batches(self, inputs: Tensors) -> Iterator[Tensors]:
        """The sample's outputs in a full batch, and in every other size that has kernels of its own.

        Each such size runs twice, because the second run records the kernels. Requests then wait for neither.
        """
        rows = batching.rows_of(inputs)
        sizes = 2 * batching.fixed_sizes(self._max_rows) if self._instance.builds_per_shape else [self._max_rows]
        for size in sizes:
            if size > rows:
                yield self._run([*[_first_row(inputs)] * (size - rows), inputs])[-1]

    def _neighbours(self, inputs: Tensors) -> Iterator[Tensors]:
        """Rows unlike the sample's: other samples, its own values in reverse, and floats of other sizes."""
        form, row = batching.row_form(inputs), _first_row(inputs)
        others = (each for each in self._samples if each is not inputs and batching.row_form(each) == form)
        yield from map(_first_row, islice(filter(batching.rows_of, others), 2))
        yield {name: np.flip(array) for name, array in row.items()}
        yield {name: np.zeros_like(array) if array.dtype.kind in "iub" else array for name, array in row.items()}
        for factor in _FLOAT_FACTORS:
            with np.errstate(all="ignore"):
                scaled = {n: a * a.dtype.type(factor) if a.dtype.kind == "f" else a for n, a in row.items()}
            yield scaled

    def _run(self, requests: Sequence[Tensors]) -> list[dict[str, Array]]:
        outputs, _ = self._instance.run(batching.join(requests), self._keep_going, first=True, any_values=True)
        parts = batching.split(outputs, requests)
        if parts is None:
            raise _Dependent("the outputs do not have one row for each row of the inputs")
        return parts


def _first_row(inputs: Tensors) -> Tensors:
    return {name: array[:1] for name, array in inputs.items()}


def _differing(outputs: Tensors, others: Tensors) -> Optional[str]:
    return next((name for name in outputs if not _equal(outputs[name], others[name])), None)


def _equal(one: Array, other: Array) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == "f")


def _is_finite(array: Array) -> bool:
    return array.dtype.kind != "f" or bool(np.isfinite(array).all())
