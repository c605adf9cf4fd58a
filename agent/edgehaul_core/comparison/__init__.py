"""Deciding whether a model's outputs agree with a reference.

The host derives `bounds.Bounds` for each sample, and `judge.Judge` applies them, on the host and on the device alike.
This module holds only the records, so that reading a report does not import NumPy.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional

ABSOLUTE_TOLERANCE = 1e-5
FLOAT32_TOLERANCE = 1e-3
FLOAT16_TOLERANCE = 1e-2
DEFAULT_MIN_SNR_DB = 26.0
MAX_SNR_DB = 300.0
"""Stands for an exact match, since JSON has no infinity."""
MAX_BOUND_SHARE = 1e15
"""Stands for a difference that no bound admits, such as another shape."""


@dataclass(frozen=True)
class Tolerance:
    """The precision that a model is held to, from which the bounds of each sample are derived.

    With `min_snr_db`, the model is quantized, and floats and 8-bit tensors must reach that signal-to-noise ratio.
    Otherwise `relative` is the difference allowed, as a share of the reference's magnitude.
    `zero_points` dequantizes 8-bit outputs by name; their scale does not change a ratio.
    """

    relative: float = FLOAT32_TOLERANCE
    min_snr_db: Optional[float] = None
    zero_points: Optional[dict[str, int]] = None


@dataclass(frozen=True)
class OutputComparison:
    """One output beside its reference. The figures are None where they do not apply.

    `max_difference`, `snr_db` and `cosine` are of the whole output. `bound_share` is how much of its tightest bound
    the output uses: above 1 it fails.
    """

    name: str
    passed: bool
    detail: str
    max_difference: Optional[float] = None
    snr_db: Optional[float] = None
    cosine: Optional[float] = None
    bound_share: Optional[float] = None


def worst(comparisons: Iterable[OutputComparison]) -> tuple[OutputComparison, ...]:
    """Of several samples' comparisons, the worst for each output."""
    chosen: dict[str, OutputComparison] = {}
    for comparison in comparisons:
        other = chosen.setdefault(comparison.name, comparison)
        chosen[comparison.name] = min(other, comparison, key=lambda c: (c.passed, -(c.bound_share or 0.0)))
    return tuple(chosen.values())


def describe_failures(comparisons: Iterable[OutputComparison]) -> str:
    """One clause for each output that failed; empty when all passed."""
    return "; ".join(f"output {c.name!r}: {c.detail}" for c in comparisons if not c.passed)
