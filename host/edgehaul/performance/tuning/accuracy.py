"""Turning a device's comparisons, sample by sample, into figures that a budget can judge."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean, median_high

from edgehaul.performance.tuning.report import Accuracy
from edgehaul.release.tune_options import CAUTIOUS_SNR_DB, Budget
from edgehaul_core.comparison import MAX_SNR_DB, OutputComparison
from edgehaul_core.measurement import SampleResult

_CHECK_MARGIN_DB = 1.0
"""Another device of the same kind, or another number of threads, may round a little differently."""
_ROUNDING_DB = 60.0
"""Above this, the noise is float32's own, and says nothing about another device's."""
_OUTLIER_DB = 15.0
"""A sample this far below the median, such as one whose answer is all zeros, must not set the check's tolerance."""
_CHECKABLE_DB = 10.0
"""An output of zeros scores 0 dB, so a tolerance near that would pass anything."""


def summarize(results: Sequence[SampleResult], labels: Collection[str], budget: Budget) -> Accuracy:
    """`labels` names the outputs that are not floats. They must be equal, or as often so as `min_top1` asks."""
    outputs: dict[str, list[OutputComparison]] = defaultdict(list)
    agreement: dict[str, list[float]] = defaultdict(list)
    for result in results:
        for comparison in result.outputs:
            outputs[comparison.name].append(comparison)
            if comparison.name in labels:
                agreement[comparison.name].append(float(comparison.passed))
        for name, share in result.top1.items():
            agreement[name].append(share)
    ratios, cosines = [], []
    # A part or a decision that is lost is a fault, however good the ratio of the whole output is.
    typical = (entry for result in representative(results) for entry in result.outputs)
    faults = [f"output {e.name!r}: {e.detail}" for e in typical if e.snr_db is not None and not e.passed]
    for name, row in outputs.items():
        if name not in labels or budget.min_top1 is None:
            faults += [f"output {name!r}: {entry.detail}" for entry in row if entry.snr_db is None and not entry.passed]
        if figures := [entry.snr_db for entry in row if entry.snr_db is not None]:
            # One exact answer, such as to a blank picture, would outweigh any loss on the others.
            ratios.append(fmean([figure for figure in figures if figure < MAX_SNR_DB] or figures))
            if budget.min_snr_db is None and budget.min_cosine is None:
                # Top-1 agreement says nothing of an output that has no classes.
                least_db = _CHECKABLE_DB if name in agreement else CAUTIOUS_SNR_DB
                if ratios[-1] < least_db:
                    faults.append(f"output {name!r}: signal-to-noise ratio {ratios[-1]:.1f} dB, needed {least_db:g} dB")
            cosines.append(fmean(entry.cosine for entry in row if entry.cosine is not None))
    top1 = min(map(fmean, agreement.values()), default=None)
    return Accuracy(min(ratios, default=None), min(cosines, default=None), top1, faults[0] if faults else "")


def miss(accuracy: Accuracy, budget: Budget) -> str:
    """What keeps `accuracy` from meeting `budget`; empty if nothing does."""
    for measure, figure, floor, decimals, unit in (
        ("signal-to-noise ratio", accuracy.snr_db, budget.min_snr_db, 1, " dB"),
        ("cosine", accuracy.cosine, budget.min_cosine, 5, ""),
        ("top-1 agreement", accuracy.top1, budget.min_top1, 3, ""),
    ):
        if floor is not None and figure is not None and round(figure, 9) < floor:
            # Rounded to the nearest, a narrow miss would read as the budget itself.
            shown = round(figure, decimals) if round(figure, decimals) < floor else round(figure, 9)
            return f"{measure} {shown}{unit}, needed {floor:g}{unit}"
    return accuracy.fault


def lowest_snr_db(result: SampleResult) -> float:
    return min((entry.snr_db for entry in result.outputs if entry.snr_db is not None), default=MAX_SNR_DB)


def representative(results: Sequence[SampleResult]) -> list[SampleResult]:
    typical_db = min(median_high(list(map(lowest_snr_db, results))), _ROUNDING_DB)
    return [result for result in results if lowest_snr_db(result) >= typical_db - _OUTLIER_DB]


def weak_check(min_snr_db: float | None) -> list[str]:
    """A warning where the tolerance from `check_snr_db` is too loose to prove much. A cosine ignores scale."""
    if min_snr_db is None or min_snr_db >= _CHECKABLE_DB:
        return []
    return [
        f"the chosen variant is so far from its source that a push can hold it only to {min_snr_db:g} dB, "
        f"where an answer of zeros scores 0; add --min-snr-db {_CHECKABLE_DB:g} or more"
    ]


def check_snr_db(results: Sequence[SampleResult], budget: Budget) -> float:
    """What a push asks of each sample: the budget, unless a sample was below it here, as an average allows."""
    measured = min(map(lowest_snr_db, representative(results))) - _CHECK_MARGIN_DB
    return math.floor(10 * min(measured, budget_floor_db(budget, otherwise=_ROUNDING_DB))) / 10


def budget_floor_db(budget: Budget, otherwise: float = _CHECKABLE_DB) -> float:
    """The budget as a signal-to-noise ratio. Top-1 agreement gives none."""
    floors = [] if budget.min_snr_db is None else [budget.min_snr_db]
    if budget.min_cosine is not None and budget.min_cosine < 1:
        # For outputs of one length, the noise's share of the power is 2 (1 - cosine).
        floors.append(-10 * math.log10(2 * (1 - budget.min_cosine)))
    return max(floors, default=otherwise)
