"""A release's samples, their expected outputs, and the error bounds."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgehaul.check.bounds.blindness import SampleCoverage
from edgehaul.check.bounds.derive import derive_bounds
from edgehaul.check.bounds.lists import Listing, listing
from edgehaul.check.precision import FLOAT32, Precision
from edgehaul.check.reference_model import Measurement
from edgehaul.check.sample_search import are_equal
from edgehaul.check.traits import Traits
from edgehaul_core.comparison import OutputComparison, Tolerance
from edgehaul_core.comparison.bounds import Bounds
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.tensors import Tensors

GIVE_INPUTS = "give real samples with --inputs"
_FLOAT16_HEADROOM = 30_000.0
_MAX_NAMED_FAULTS = 3


@dataclass(frozen=True)
class Reference:
    """The inputs that a device must run, and the outputs that it must produce.

    `expected` and `bounds` are empty, or hold one entry for each of `inputs`, under the deployed model's output names.
    `skip_reason` says why matching them would not count as a pass; a mismatch is still a fault. `generated` means that
    the user gave no samples.
    """

    inputs: tuple[Tensors, ...]
    expected: tuple[Tensors, ...]
    precision: Precision
    generated: bool
    skip_reason: str = ""
    bounds: tuple[Mapping[str, Bounds], ...] = ()
    evidence: Evidence | None = field(default=None, compare=False, repr=False)

    @property
    def tolerance(self) -> Tolerance:
        return self.precision.tolerance

    @property
    def sample_kind(self) -> str | None:
        return None if not self.expected else "generated" if self.generated else "real"

    def with_bounds(self, change: Callable[[Bounds], Bounds]) -> Reference:
        bounds = tuple({name: change(entry) for name, entry in sample.items()} for sample in self.bounds)
        return replace(self, bounds=bounds, evidence=None)

    def at(self, precision: Precision) -> Reference:
        """Return the reference for a release that computes with another precision."""
        if precision == self.precision:
            return self
        return self.evidence.reference(precision) if self.evidence else replace(self, precision=precision)

    def only(self, indices: Iterable[int]) -> Reference:
        chosen = list(indices)
        inputs, expected, bounds = (
            tuple(side[index] for index in chosen if side) for side in (self.inputs, self.expected, self.bounds)
        )
        return replace(self, inputs=inputs, expected=expected, bounds=bounds, evidence=None)  # type: ignore[arg-type]

    def judge(self, answers: Iterable[Tensors]) -> tuple[OutputComparison, ...]:
        """Compare a model's outputs for `inputs` with the expected ones."""
        judge = Judge(self.tolerance)
        for expected, bounds, outputs in zip(self.expected, self.bounds, answers, strict=False):
            judge.add(outputs, expected, bounds)
        return judge.verdict()


@dataclass
class Evidence:
    """The host's measurements of a model on its samples, from which a reference at any precision can be derived.

    `noise` was measured at the source's own precision. `measure`, if available, measures it for a narrower float type.
    `blank` is the model's output for an all-zero input, if known.
    """

    inputs: Sequence[Tensors]
    expected: Sequence[Tensors]
    generated: bool
    traits: Traits
    listings: Sequence[Listing]
    noise: Measurement
    measure: Callable[[str], Measurement] | None = None
    blank: Tensors = field(default_factory=dict)
    _measured: dict[str, Measurement] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @classmethod
    def without_noise(
        cls, inputs: Sequence[Tensors], expected: Sequence[Tensors], traits: Traits, *, generated: bool
    ) -> Evidence:
        listings = [listing(*pair, traits) for pair in zip(inputs, expected, strict=True)]
        return cls(inputs, expected, generated, traits, listings, Measurement([{} for _ in inputs]))

    @np.errstate(all="ignore")
    def reference(self, precision: Precision) -> Reference:
        unlike_real_data = self.generated and precision.needs_real_samples
        if unlike_real_data:
            # Generated samples belong to no class, so their top classes are near ties.
            precision = replace(precision, keeps_decisions=False)
        measurement = self._measurement(precision)
        # Inputs outside the model's intended range may overflow float16 even in a correct build.
        fitting = [index for index, peak in enumerate(measurement.peaks) if peak < _FLOAT16_HEADROOM and self.generated]
        kept = fitting or range(len(self.inputs))
        inputs, expected = (tuple(side[index] for index in kept) for side in (self.inputs, self.expected))
        noise, listings = [measurement.noise[index] for index in kept], [self.listings[index] for index in kept]
        vary = len(inputs) > 1 and not are_equal(inputs[0], inputs[1])
        contrasts = [] if unlike_real_data else [*(expected[:2] if vary else ()), self.blank]
        bounds = derive_bounds(expected, contrasts, noise, listings, self.traits, precision)
        reference = Reference(inputs, expected, precision, self.generated, "", bounds, self)
        return replace(reference, skip_reason=self._skip_reason(reference, contrasts))

    def _measurement(self, precision: Precision) -> Measurement:
        if precision.floats == FLOAT32 or precision.budgeted:
            return self.noise
        if self.measure is None:
            return Measurement([{} for _ in self.inputs])
        with self._lock:
            if precision.floats not in self._measured:
                self._measured[precision.floats] = self.measure(precision.floats)
        return self._measured[precision.floats]

    def _skip_reason(self, reference: Reference, contrasts: Sequence[Tensors]) -> str:
        if self.generated and reference.precision.needs_real_samples:
            return f"generated samples cannot show what quantization costs on real data; {GIVE_INPUTS}"
        coverage = SampleCoverage(reference.expected, reference.bounds, reference.tolerance, self.traits, contrasts)
        faults = list(coverage.faults())
        if not faults:
            return ""
        more = f", and {len(faults) - _MAX_NAMED_FAULTS} more" if len(faults) > _MAX_NAMED_FAULTS else ""
        fix = GIVE_INPUTS if self.generated else "give --inputs that make the model respond"
        origin = "generated" if self.generated else "given"
        return f"the {origin} samples prove nothing, as {', '.join(faults[:_MAX_NAMED_FAULTS])}{more}; {fix}"
