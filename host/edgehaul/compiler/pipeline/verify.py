"""Comparing a model file with the reference."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from edgehaul.check import Reference, load_on_host
from edgehaul.check.interface import Run
from edgehaul.compiler.job import CompileJob
from edgehaul_core.comparison import OutputComparison, describe_failures
from edgehaul_core.errors import (
    BackendError,
    CorruptModelError,
    InvalidInputError,
    OutOfMemoryError,
    UnsupportedModelError,
)


@dataclass(frozen=True)
class VerificationResult:
    """`fault` describes a mismatch. `skip_reason` says why a model with no fault was still not shown to match."""

    comparison: tuple[OutputComparison, ...] = ()
    fault: str = ""
    skip_reason: str = ""
    loads: bool = True


def verify(model: Path, reference: Reference, unturned: CompileJob | None = None) -> VerificationResult:
    """Compare the model with the reference. It is loaded even with nothing to compare, since loading can fail.

    Pass the job as `unturned` if the model still has its source's layout.
    """
    try:
        # Optimize as the reference run did, so that any difference comes from the file.
        run: Run = load_on_host(model, optimize=reference.precision.budgeted).run
        if unturned:
            run = unturned.interface.around(run, unturned.header.inputs, unturned.header.outputs)
        comparison = reference.judge(map(run, reference.inputs))
    except (BackendError, OutOfMemoryError, UnsupportedModelError, CorruptModelError) as error:
        return VerificationResult(fault=error.message, loads=False)
    except InvalidInputError as error:
        return VerificationResult(fault=error.message)
    return VerificationResult(comparison, describe_failures(comparison), reference.skip_reason)
