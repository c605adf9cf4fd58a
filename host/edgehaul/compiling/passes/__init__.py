"""The passes, in order.

A pass is one module with a `run(draft, options)` that rewrites the draft in place and returns what it
changed, or "" if nothing. Each leaves a valid model and relies on no other pass having run.
"""

from __future__ import annotations

from collections.abc import Callable

from edgehaul.compiling.draft import Draft
from edgehaul.compiling.options import CompileOptions
from edgehaul.compiling.passes import constant_folding, dead_code, unused_opsets, weight_inputs
from edgehaul.compiling.report import PassReport

PASSES: dict[str, Callable[[Draft, CompileOptions], str]] = {
    "remove-weight-inputs": weight_inputs.run,
    "fold-constants": constant_folding.run,
    "remove-dead-code": dead_code.run,
    "remove-unused-opsets": unused_opsets.run,
}


def run_passes(draft: Draft, options: CompileOptions) -> tuple[PassReport, ...]:
    details = {name: run(draft, options) for name, run in PASSES.items()}
    return tuple(PassReport(name, bool(detail), detail) for name, detail in details.items())
