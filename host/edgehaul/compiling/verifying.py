"""Comparing a compiled model with the reference, and finding who is at fault when it differs."""

from __future__ import annotations

from pathlib import Path

from edgehaul.checking import Reference, load_on_host
from edgehaul_core.comparison import OutputComparison, compare, describe_failures, worst
from edgehaul_core.errors import (
    BackendError,
    CheckFailedError,
    CompileError,
    CorruptModelError,
    InvalidInputError,
    OutOfMemoryError,
    UnsupportedModelError,
)

Comparison = tuple[OutputComparison, ...]

_HOST_CANNOT = (BackendError, OutOfMemoryError, UnsupportedModelError)


def verify(compiled: Path, source: Path, reference: Reference) -> tuple[Comparison, str]:
    """The comparison, and why it does not show a match if it does not. Raises as `compile_model` says."""
    try:
        comparison = _measure(compiled, reference)
    except (*_HOST_CANNOT, CorruptModelError, InvalidInputError) as error:
        comparison, fault = (), error.message
    else:
        fault = describe_failures(comparison)
    if not fault:
        return comparison, reference.skip_reason
    if comparison and reference.generated and reference.tolerance.min_snr_db is not None:
        # Noise drives a quantized model far outside the ranges that it was calibrated for.
        return comparison, f"generated samples miss the budget ({fault}); give real samples with --inputs"

    try:
        source_fault = describe_failures(_measure(source, reference))
    except _HOST_CANNOT as error:
        return (), f"the host cannot run {source.name}: {error.message}"
    except InvalidInputError as error:
        source_fault = error.message
    if source_fault:
        raise CheckFailedError(
            f"{source.name} does not give the expected outputs: {source_fault}",
            hint="Check that --expected or --source belongs to this model, or widen --tolerance.",
        )
    raise CompileError(
        f"compiling changed what {source.name} computes, so nothing was written: {fault}",
        hint="Push it with --no-compile, and report this fault of the compiler.",
    )


def _measure(model: Path, reference: Reference) -> Comparison:
    """Loads the model even when there is nothing to compare, since that alone can fail."""
    # Optimization is as in the reference run, so that any difference comes from the file.
    session = load_on_host(model, optimize=reference.tolerance.min_snr_db is not None)
    return worst(
        comparison
        for sample, expected in zip(reference.inputs, reference.expected, strict=False)
        for comparison in compare(session.run(sample), expected, reference.tolerance)
    )
