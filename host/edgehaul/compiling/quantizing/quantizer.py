"""Quantizing a model within its budget."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from edgehaul.checking import Reference
from edgehaul.compiling.draft import Draft
from edgehaul.compiling.goal import Goal
from edgehaul.compiling.quantizing.report import QuantizationReport
from edgehaul_core.tensors import Tensors


def quantize(
    draft: Draft, goal: Goal, reference: Reference, calibration: Callable[[], Iterator[Tensors]] | None, scratch: Path
) -> tuple[Draft, QuantizationReport]:
    raise NotImplementedError
