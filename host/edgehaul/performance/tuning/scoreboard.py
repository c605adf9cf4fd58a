"""The candidates that have been measured, the time that is left for more, and which one wins."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.performance.tuning import report
from edgehaul.performance.tuning.accuracy import miss, summarize
from edgehaul.performance.tuning.report import Candidate, Speed
from edgehaul.performance.tuning.trials import Trials
from edgehaul.performance.tuning.variants import TuningVariant
from edgehaul.release.tune_options import TuneOptions
from edgehaul_core.errors import CheckFailedError, EdgehaulError, TimedOutError
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.measurement import SampleResult

CLEAR_GAIN = 1.05
"""A smaller speed-up is not worth any loss."""
_LOSSLESS_GAIN = 1.03
"""Two loads of one model can differ by nearly as much."""
_FINALISTS = 3


@dataclass
class Trial:
    """A variant and its measurements on the device. `results` are those of the samples that did not calibrate."""

    variant: TuningVariant
    row: Candidate
    results: Sequence[SampleResult] = ()

    @property
    def holds(self) -> bool:
        return self.row.verdict not in (report.OVER_BUDGET, report.FAILED)

    @property
    def speed_up(self) -> float:
        return self.row.speed.speed_up if self.row.speed else 0.0

    @property
    def exactness(self) -> tuple[bool, float]:
        """Orders trials that all miss the budget."""
        accuracy = self.row.accuracy
        if accuracy is None or accuracy.snr_db is None:
            return False, float("-inf")
        return not accuracy.fault, accuracy.snr_db

    @property
    def merit(self) -> float:
        """The speed-up over the least that this kind of variant must gain."""
        return self.speed_up / _least_gain(self.variant)


class SearchSpentError(Exception):
    """The time limit or the limit on candidates is reached."""


class Scoreboard:
    """`judged` indexes the samples that did not calibrate. `labels` names the outputs that are not floats.

    `refusal` says why a push would refuse a trial's variant. No candidate starts after `share` of the time limit.
    """

    def __init__(
        self,
        trials: Trials,
        options: TuneOptions,
        judged: Sequence[int],
        labels: Collection[str],
        refusal: Callable[[Trial], str],
        on_progress: OnProgress,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._trials, self._judged, self._labels, self._refusal = trials, judged, labels, refusal
        self.options, self.on_progress, self.clock = options, on_progress, clock
        self._start_s, self.share = clock(), 1.0
        self.tried: list[Trial] = []
        self.rejected: list[Trial] = []
        """Those that could not be the baseline, which is the first of `tried`."""
        self.warnings: list[str] = []

    def start(self, original: TuningVariant, substitutes: Sequence[TuningVariant] = ()) -> Trial:
        """Find the baseline of all timings: the original, or else the first of `substitutes` that meets the budget.

        If there is none, raises the original's own failure, or CheckFailedError. No limit of the search applies.
        """
        failure: EdgehaulError | None = None
        for variant in (original, *substitutes):
            try:
                self._trials.set_baseline(variant)
                trial = self._measure(variant)
            except UNSUITED as error:
                if variant is original:
                    if isinstance(error, TimedOutError):  # Each substitute would take as long to fail.
                        raise
                    failure = error
                trial = _failed(variant, error)
            if trial.holds:
                self.tried.append(trial)
                return trial
            self.rejected.append(replace(trial, row=replace(trial.row, speed=None)))
        first, *others = (trial.row for trial in self.rejected)
        also = "".join(f"; {row.name}: {row.detail}" for row in others if row.detail != first.detail)
        if failure:
            raise type(failure)(failure.message + also, hint=failure.hint) from failure
        raise CheckFailedError(
            f"the original itself misses the budget on the device: {first.detail}{also}",
            hint="Lower the budget, or see where its numbers go wrong with `deploy compare FILE --layers`.",
        )

    def attempt(self, variant: TuningVariant, build: Callable[[], TuningVariant] | None = None) -> Trial:
        """Measure `variant` once, or what `build` makes in its place. A failure is only recorded."""
        if known := next((trial for trial in (*self.rejected, *self.tried) if trial.variant == variant), None):
            return known
        self.require_time()
        try:
            trial = self._measure(variant := build() if build else variant)
        except UNSUITED as error:
            trial = _failed(variant, error)
        self.tried.append(trial)
        return trial

    def leader(self) -> Trial:
        faster = [trial for trial in self.tried if trial.row.verdict == report.BEATEN]
        return max(faster, key=lambda trial: trial.merit, default=self.tried[0])

    def winner(self) -> Trial:
        """Choose by a longer timing: the best of many short ones is too optimistic, and noise can hide a gain."""
        winner = original = self.tried[0]
        hopeful = [trial for trial in self.tried[1:] if trial.holds and trial.merit >= 1]
        hopeful.sort(key=lambda trial: (trial.row.verdict == report.BEATEN, trial.merit), reverse=True)
        finalists = 0
        for trial in hopeful:
            if winner is not original and trial.merit <= winner.merit:
                break
            if finalists == _FINALISTS:
                if winner is original:
                    trial.row = replace(trial.row, verdict=report.NOT_CLEARLY_FASTER)
                continue
            self._confirm(trial)
            finalists += trial.holds
            if trial.row.verdict == report.BEATEN and (winner is original or trial.merit > winner.merit):
                winner, original.row = trial, replace(original.row, verdict=report.BEATEN)
        winner.row = replace(winner.row, verdict=report.CHOSEN)
        for trial in self.tried:
            if trial.holds and trial is not winner:
                trial.row = replace(trial.row, detail=_why_it_lost(trial, winner))
        return winner

    def left_s(self) -> float:
        return self._start_s + self.share * self.options.time_limit_s - self.clock()

    def require_time(self) -> None:
        limit = self.options.max_candidates
        if limit is not None and len(self.rejected) + len(self.tried) > limit:
            raise SearchSpentError
        if self.left_s() <= 0:
            self.warn(f"the time limit of {self.options.time_limit_s:g} s cut the search short; see --time-limit")
            raise SearchSpentError

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def _confirm(self, trial: Trial) -> None:
        self.on_progress(Progress(f"confirming {trial.variant.name}"))
        try:
            if refusal := self._refusal(trial):
                trial.row = replace(trial.row, verdict=report.OVER_BUDGET, detail=f"a push would refuse its {refusal}")
            else:
                speed = self._trials.confirm(trial.variant)
                trial.row = replace(trial.row, speed=speed, verdict=_by_speed(trial.variant, speed))
        except UNSUITED as error:
            trial.row = replace(trial.row, verdict=report.FAILED, detail=error.message)

    def _measure(self, variant: TuningVariant) -> Trial:
        self.on_progress(Progress(f"measuring {variant.name}"))
        results, speed, on_data = self._trials.measure(variant)
        if not results:
            return Trial(variant, replace(_row(variant, report.NOT_CLEARLY_FASTER), speed=speed))
        judged, budget = [results[index] for index in self._judged], self.options.budget
        accuracy = summarize(judged, self._labels, budget)
        detail = (on_data and on_data.miss) or miss(accuracy, budget)
        if not detail and (overall := miss(summarize(results, self._labels, budget), budget)):
            detail = f"with the samples that calibrated, {overall}"
        row = _row(variant, report.OVER_BUDGET if detail else _by_speed(variant, speed))
        return Trial(
            variant, replace(row, speed=speed, accuracy=accuracy, task_accuracy=on_data, detail=detail), judged
        )


def _failed(variant: TuningVariant, error: EdgehaulError) -> Trial:
    return Trial(variant, replace(_row(variant, report.FAILED), detail=error.message))


def _least_gain(variant: TuningVariant) -> float:
    return CLEAR_GAIN if variant.lossy else _LOSSLESS_GAIN


def _by_speed(variant: TuningVariant, speed: Speed) -> str:
    """Whatever clearly beats the original counts as `BEATEN` until it is chosen."""
    return report.BEATEN if speed.low > 1 and speed.speed_up >= _least_gain(variant) else report.NOT_CLEARLY_FASTER


def _why_it_lost(trial: Trial, winner: Trial) -> str:
    if (ratio := winner.speed_up / trial.speed_up) >= 1.005:
        return f"takes {ratio:.2f} times as long"
    if trial.merit >= 1 and trial.row.verdict == report.NOT_CLEARLY_FASTER:
        return "its gain is within the noise"
    return "gains too little for what it loses" if trial.variant.lossy else "gains too little"


def _row(variant: TuningVariant, verdict: str) -> Candidate:
    return Candidate(
        name=variant.name,
        backend=variant.backend,
        verdict=verdict,
        size_bytes=sum(file.stat().st_size for file in variant.files),
        threads=variant.run.threads,
        concurrency=variant.run.concurrency,
        fp16=bool(variant.run.fp16),
        fast_math=bool(variant.run.fast_math),
        precision_mode=variant.precision_mode,
        kept_in_float=variant.kept_in_float,
    )
