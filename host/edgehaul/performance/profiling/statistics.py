"""Ratios of latencies, with 95% confidence intervals.

Consecutive samples share the device's temperature and background load, so they are not independent. Every interval here
is computed from the variation between blocks of consecutive samples, so it does not shrink merely because there are
many samples.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from edgehaul_core.errors import UsageError
from edgehaul_core.measurement import Batch

Values = Sequence[float] | npt.NDArray[np.float64] | npt.NDArray[np.int64]

_STUDENT_95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)
"""For 1 to 9 degrees of freedom."""
_BLOCKS = len(_STUDENT_95) + 1
_PAIRED_BLOCKS = 20
_MAX_CORRELATION = 0.8
_UNKNOWN = math.log(1000)
"""The margin when a single sample gives no estimate of the spread. It is finite so that JSON can hold it."""


@dataclass(frozen=True)
class Ratio:
    """The candidate's time over the baseline's: above 1, the candidate is slower."""

    value: float
    low: float
    high: float

    @property
    def clearly_slower(self) -> bool:
        return self.low > 1

    @property
    def clearly_faster(self) -> bool:
        return self.high < 1


def ratio_of(baseline_ns: Values, candidate_ns: Values) -> Ratio:
    """Return the ratio of the medians of two separate runs. Each run's samples must be in the order measured."""
    if not (len(baseline_ns) and len(candidate_ns)):
        raise UsageError("a ratio needs samples of both the baseline and the candidate")
    baseline, candidate = _logs(baseline_ns), _logs(candidate_ns)
    centre = math.log(max(float(np.median(candidate_ns)), 1) / max(float(np.median(baseline_ns)), 1))
    return _around(centre, math.hypot(_margin(baseline), _margin(candidate)))


def paired_ratio(batches: Iterable[Batch]) -> Ratio:
    """Return the ratio of subject 1 to subject 0, as the median over rounds, which ignores a few disturbed ones."""
    rounds: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for batch in batches:
        rounds[batch.round][batch.subject] += batch.latency_ns
    pairs = [(one[0], one[1]) for _, one in sorted(rounds.items()) if one[0] and one[1]]
    if not pairs:
        raise UsageError("a ratio needs a round in which both the baseline and the candidate ran")
    logs = np.array([np.median(_logs(new)) - np.median(_logs(old)) for old, new in pairs])
    centre, blocks = float(np.median(logs)), np.sort(_block_medians(logs, _PAIRED_BLOCKS))
    rank = _sign_test_rank(len(blocks))
    if not rank:
        return _around(centre, _margin(logs))
    return Ratio(math.exp(centre), math.exp(min(blocks[rank - 1], centre)), math.exp(max(blocks[-rank], centre)))


def _logs(times_ns: Values) -> npt.NDArray[np.float64]:
    return np.log(np.maximum(np.asarray(times_ns, np.float64), 1))


def _around(centre: float, margin: float) -> Ratio:
    margin = min(margin, _UNKNOWN)
    return Ratio(math.exp(centre), math.exp(centre - margin), math.exp(centre + margin))


def _block_medians(values: npt.NDArray[np.float64], count: int) -> npt.NDArray[np.float64]:
    return np.array([np.median(block) for block in np.array_split(values, min(count, len(values)))])


def _margin(logs: npt.NDArray[np.float64]) -> float:
    """Return Student's interval over the blocks, widened for the correlation between neighbouring blocks."""
    blocks = _block_medians(logs, _BLOCKS)
    if (count := len(blocks)) < 2:
        return _UNKNOWN
    offsets = blocks - blocks.mean()
    if not (squares := float(offsets @ offsets)):
        return 0.0
    measured = float(offsets[1:] @ offsets[:-1]) / squares
    # Correct the bias: with so few blocks, the measured correlation is too low by about this much.
    correlation = min(max(measured + (1 + 3 * measured) / count, 0), _MAX_CORRELATION)
    variance = squares / (count - 1) / count * (1 + correlation) / (1 - correlation)
    return _STUDENT_95[count - 2] * math.sqrt(variance)


def _sign_test_rank(count: int) -> int:
    """The median lies between the values of this rank from each end, with 95% confidence; 0 for too few values."""
    rank = ways = 0
    while (ways := ways + math.comb(count, rank)) <= 0.025 * 2**count:
        rank += 1
    return rank
