"""Comparing a model file with the reference."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgehaul.checking import Reference, load_on_host
from edgehaul_core.comparison import OutputComparison, compare, describe_failures, miss_only_by_noise, worst
from edgehaul_core.errors import (
    BackendError,
    CorruptModelError,
    InvalidInputError,
    OutOfMemoryError,
    UnsupportedModelError,
)


@dataclass(frozen=True)
class Verdict:
    """`fault` says how the model misses. `skip_reason` says why a model with no fault was not shown to match.

    `skip_reason_for_noise` is set where the fault may be no more than other rounding on generated samples.
    """

    comparison: tuple[OutputComparison, ...] = ()
    fault: str = ""
    skip_reason: str = ""
    loads: bool = True
    skip_reason_for_noise: str = ""


def verify(model: Path, reference: Reference) -> Verdict:
    """Loads the model even when there is nothing to compare, since that alone can fail."""
    try:
        # Optimization is as in the reference run, so that any difference comes from the file.
        session = load_on_host(model, optimize=reference.tolerance.min_snr_db is not None)
        comparison = worst(
            comparison
            for sample, expected in zip(reference.inputs, reference.expected, strict=False)
            for comparison in compare(session.run(sample), expected, reference.tolerance)
        )
    except (BackendError, OutOfMemoryError, UnsupportedModelError, CorruptModelError) as error:
        return Verdict(fault=error.message, loads=False)
    except InvalidInputError as error:
        return Verdict(fault=error.message)
    fault = describe_failures(comparison)
    if fault and reference.generated and miss_only_by_noise(comparison, reference.tolerance):
        # Noise drives a quantized model far outside the ranges that it was calibrated for.
        reason = f"generated samples miss the budget ({fault}); give real samples with --inputs"
        return Verdict(comparison, fault, skip_reason_for_noise=reason)
    return Verdict(comparison, fault, reference.skip_reason)
