"""Deciding whether a model's outputs agree with a reference."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Optional

from edgehaul_core.tensors import STRING, Array, Tensors, dtype_name, format_shape

# NumPy is imported where it computes: reading a report must not load it.

ABSOLUTE_TOLERANCE = 1e-5
FLOAT32_TOLERANCE = 1e-3
FLOAT16_TOLERANCE = 1e-2
DEFAULT_MIN_SNR_DB = 26.0
MAX_SNR_DB = 300.0
"""Stands for an exact match, since JSON has no infinity."""


@dataclass(frozen=True)
class Tolerance:
    """How far an output may be from its reference.

    With `min_snr_db`, floats and 8-bit tensors are judged by signal-to-noise ratio. Otherwise a float's largest
    difference may be 1e-5 plus `relative` times the reference's largest magnitude. All else must be equal.
    `zero_points` dequantizes 8-bit outputs by name; their scale does not change a ratio.
    """

    relative: float = FLOAT32_TOLERANCE
    min_snr_db: Optional[float] = None
    zero_points: Optional[dict[str, int]] = None


@dataclass(frozen=True)
class OutputComparison:
    """One output beside its reference. The figures are None where they do not apply."""

    name: str
    passed: bool
    detail: str
    max_difference: Optional[float] = None
    snr_db: Optional[float] = None
    cosine: Optional[float] = None


def compare(outputs: Tensors, expected: Tensors, tolerance: Tolerance) -> tuple[OutputComparison, ...]:
    """Judge each of the `expected` tensors against the output of the same name."""
    return tuple(
        _compare_one(name, outputs[name], reference, tolerance)
        if name in outputs
        else OutputComparison(name, False, "the model gave no such output")
        for name, reference in expected.items()
    )


def worst(comparisons: Iterable[OutputComparison]) -> tuple[OutputComparison, ...]:
    """Of several samples' comparisons, the worst for each output."""
    chosen: dict[str, OutputComparison] = {}
    for comparison in comparisons:
        other = chosen.setdefault(comparison.name, comparison)
        chosen[comparison.name] = min(other, comparison, key=lambda c: (c.passed, c.snr_db or 0.0))
    return tuple(chosen.values())


def describe_failures(comparisons: Iterable[OutputComparison]) -> str:
    """One clause for each output that failed; empty when all passed."""
    return "; ".join(f"output {c.name!r}: {c.detail}" for c in comparisons if not c.passed)


def miss_only_by_noise(comparisons: Iterable[OutputComparison], tolerance: Tolerance) -> bool:
    """Whether a quantized model's failures are all of its budget, and none of a shape, a NaN or a label."""
    return tolerance.min_snr_db is not None and all(c.passed or c.snr_db is not None for c in comparisons)


def _compare_one(name: str, output: Array, reference: Array, tolerance: Tolerance) -> OutputComparison:
    import numpy as np

    if output.shape != reference.shape:
        detail = f"shape {format_shape(output.shape)}, expected {format_shape(reference.shape)}"
        return OutputComparison(name, False, detail)
    if (dtype_name(output) == STRING) != (dtype_name(reference) == STRING):
        return OutputComparison(name, False, f"{dtype_name(output)}, expected {dtype_name(reference)}")
    quantized = tolerance.min_snr_db is not None and (
        dtype_name(output) in ("int8", "uint8") or name in (tolerance.zero_points or {})
    )
    if output.dtype.kind == "f" or quantized:
        zero = (tolerance.zero_points or {}).get(name, 0)
        return _compare_numbers(name, output.astype(np.float64) - zero, reference.astype(np.float64) - zero, tolerance)
    differing = int(np.count_nonzero(output != reference))
    detail = f"{differing} of {output.size} elements differ" if differing else "equal"
    return OutputComparison(name, not differing, detail)


def _compare_numbers(name: str, output: Array, reference: Array, tolerance: Tolerance) -> OutputComparison:
    import numpy as np

    finite = np.isfinite(output) & np.isfinite(reference)
    alike = (output == reference) | (np.isnan(output) & np.isnan(reference))
    unlike = int(np.count_nonzero(~finite & ~alike))
    if unlike:
        detail = f"{unlike} of {output.size} elements are NaN or infinite on one side only"
        return OutputComparison(name, False, detail)
    output, reference = output[finite], reference[finite]
    difference = float(np.abs(output - reference).max(initial=0.0))
    magnitude = float(np.abs(reference).max(initial=0.0))
    snr_db, cosine = _similarity(output, reference, scale=max(magnitude, difference) or 1.0)
    if tolerance.min_snr_db is None:
        allowed = ABSOLUTE_TOLERANCE + tolerance.relative * magnitude
        passed = difference <= allowed
        detail = f"largest difference {difference:.3g}, allowed {allowed:.3g}"
    else:
        passed = snr_db >= tolerance.min_snr_db
        detail = f"signal-to-noise ratio {snr_db:.1f} dB, needed {tolerance.min_snr_db:g} dB"
    return OutputComparison(name, passed, detail, difference, snr_db, cosine)


def _similarity(output: Array, reference: Array, scale: float) -> tuple[float, float]:
    """Signal-to-noise ratio and cosine. Dividing by `scale` keeps the squares within range."""
    import numpy as np

    output, reference = output / scale, reference / scale
    signal = float(np.linalg.norm(reference))
    noise = float(np.linalg.norm(output - reference))
    if not noise:
        return MAX_SNR_DB, 1.0
    lengths = signal * float(np.linalg.norm(output))
    snr_db = min(20 * math.log10(signal / noise), MAX_SNR_DB) if signal else -MAX_SNR_DB
    return snr_db, float(output @ reference) / lengths if lengths else 0.0
