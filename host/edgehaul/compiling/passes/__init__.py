"""The passes, in order.

A pass is one module with a `run(draft, goal)` that rewrites the draft in place and returns what it changed, or
"" if nothing. Each leaves a valid model and relies on no other pass having run. A value that survives keeps its
name, and a node that replaces several takes over the outputs of the last, so that names lead back to the source.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from edgehaul.compiling.draft import Draft
from edgehaul.compiling.goal import Goal
from edgehaul.compiling.passes import constant_folding, dead_code, unused_opsets, weight_inputs


@dataclass(frozen=True)
class Pass:
    """A `required` pass acts only where the user or the device demands it, so a fault in it fails the compilation."""

    name: str
    run: Callable[[Draft, Goal], str]
    required: bool = False


_WEIGHT_INPUTS = Pass("remove-weight-inputs", weight_inputs.run)
_FOLD = Pass("fold-constants", constant_folding.run)
_DEAD_CODE = Pass("remove-dead-code", dead_code.run)
_UNUSED_OPSETS = Pass("remove-unused-opsets", unused_opsets.run)

FIRST: list[Pass] = [_WEIGHT_INPUTS]
"""Run once, at the start."""
REPEATED: list[Pass] = [_FOLD, _DEAD_CODE]
"""Run until none changes anything, both before and after the opset is converted."""
LAST: list[Pass] = [_UNUSED_OPSETS]
"""Run once, at the end."""
