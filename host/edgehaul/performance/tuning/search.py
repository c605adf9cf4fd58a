"""Choosing which variants to try, and which one to keep."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.quantization.editor import QuantizableNode, QuantizationPlan
from edgehaul.compiler.quantization.mixed_precision import longest_passing_prefix
from edgehaul.performance.tuning import report
from edgehaul.performance.tuning.accuracy import miss, summarize
from edgehaul.performance.tuning.report import Candidate, Speed
from edgehaul.performance.tuning.trials import Trials
from edgehaul.performance.tuning.variants import TuningVariant, VariantBuilder, VariantRecipe
from edgehaul.release.tune_options import TuneOptions
from edgehaul_core.errors import CheckFailedError
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.measurement import SampleResult

CLEAR_GAIN = 1.05
"""A smaller speed-up is not worth any loss, and two loads of one model can differ by nearly as much."""
_VARIANTS_SHARE = 0.8
"""The share of the time limit that model variants get. The rest is for the run options."""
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


class _SpentError(Exception):
    """The time limit or the limit on candidates is reached."""


class VariantSearch:
    """`judged` indexes the samples that did not calibrate. `labels` names the outputs that are not floats."""

    def __init__(
        self,
        trials: Trials,
        options: TuneOptions,
        judged: Sequence[int],
        labels: Collection[str],
        on_progress: OnProgress,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._trials, self._options, self._judged, self._labels = trials, options, judged, labels
        self._on_progress, self._clock = on_progress, clock
        self._start_s, self._share = clock(), _VARIANTS_SHARE
        self.tried: list[Trial] = []
        self.warnings: list[str] = []

    def run(
        self,
        original: TuningVariant,
        builder: VariantBuilder | None,
        switches: Sequence[str],
        threads: Sequence[int],
    ) -> Trial:
        """The winner. `switches` are run options to try, and `threads` counts to try.

        Raises CheckFailedError if the original itself misses the budget on the device.
        """
        first = self._measure(original)
        if not first.holds:
            raise CheckFailedError(
                f"the original itself misses the budget on the device: {first.row.detail}",
                hint="Lower the budget, or see where its numbers go wrong with `deploy compare FILE --layers`.",
            )
        self.tried.append(first)
        with suppress(_SpentError):
            self._variants(builder)
        self._share = 1.0
        with suppress(_SpentError):
            self._run_options(switches, threads)
        return self._winner()

    def _variants(self, builder: VariantBuilder | None) -> None:
        fitted = [self._fit(builder, recipe) for recipe in builder.recipes()] if builder else []
        for recipe, kept in fitted:
            assert builder is not None
            for other in builder.maybe_faster(recipe):
                if plan := self._plan(builder, other):
                    self._try_nodes(builder, plan, [node for node in plan.nodes if node.name not in kept])

    def _fit(self, builder: VariantBuilder, recipe: VariantRecipe) -> tuple[VariantRecipe, Collection[str]]:
        """Bring a method within the budget, if it is fast enough to matter. Also returns the layers kept in float."""
        to_beat = max(self._leader().speed_up, CLEAR_GAIN)
        attempts: list[tuple[Trial, VariantRecipe, QuantizationPlan]] = []
        for attempt in (recipe, *builder.more_exact(recipe)):
            plan = self._plan(builder, attempt)
            trial = plan and self._try_nodes(builder, plan, plan.nodes)
            if not plan or not trial or trial.holds:
                return attempt, ()
            if not attempts and trial.row.speed and trial.row.speed.high < to_beat:
                return attempt, ()
            attempts.append((trial, attempt, plan))
        _, recipe, plan = max(attempts, key=lambda attempt: attempt[0].exactness)
        return recipe, self._keep_in_float(builder, plan)

    def _keep_in_float(self, builder: VariantBuilder, plan: QuantizationPlan) -> set[str]:
        """The names of the layers that must stay in float for the plan to meet the budget on the device."""
        self._require_time()
        self._on_progress(Progress("ranking the layers by what they lose"))
        ranking_ends_s = self._clock() + self._left_s() / 3
        order = builder.ranked(plan, lambda: self._clock() < ranking_ends_s)

        def holds(nodes: Sequence[QuantizableNode]) -> bool:
            trial = self._try_nodes(builder, plan, nodes)
            return trial is not None and trial.holds

        good = longest_passing_prefix(order, holds, cut_near_end=True)
        return {node.name for node in order[good:]}

    def _run_options(self, switches: Sequence[str], threads: Sequence[int]) -> None:
        for switch in switches:
            # These speed up what is in float, so the original may gain more than the leader.
            for variant in dict.fromkeys([self.tried[0].variant, self._leader().variant]):
                run = replace(variant.run, fp16=True) if switch == "fp16" else replace(variant.run, fast_math=True)
                self._try(replace(variant, name=f"{variant.name}, --{switch.replace('_', '-')}", run=run, lossy=True))
        variant = self._leader().variant
        for count in threads:
            run = replace(variant.run, threads=count)
            self._try(replace(variant, name=f"{variant.name}, --threads {count}", run=run))

    def _winner(self) -> Trial:
        """Choose by a longer timing: the best of many short ones is too optimistic, and noise can hide a gain."""
        winner = original = self.tried[0]
        hopeful = [trial for trial in self.tried[1:] if trial.holds and trial.speed_up >= CLEAR_GAIN]
        hopeful.sort(key=lambda trial: (trial.row.verdict == report.BEATEN, trial.speed_up), reverse=True)
        for trial in hopeful[:_FINALISTS]:
            if winner is not original and trial.speed_up <= winner.speed_up:
                break
            self._on_progress(Progress(f"confirming {trial.variant.name}"))
            try:
                speed = self._trials.confirm(trial.variant)
            except UNSUITED as error:
                trial.row = replace(trial.row, verdict=report.FAILED, detail=error.message)
                continue
            trial.row = replace(trial.row, speed=speed, verdict=_by_speed(speed))
            if trial.row.verdict == report.BEATEN and (winner is original or trial.speed_up > winner.speed_up):
                winner, original.row = trial, replace(original.row, verdict=report.BEATEN)
        for trial in hopeful[_FINALISTS:] if winner is original else ():
            trial.row = replace(trial.row, verdict=report.NOT_CLEARLY_FASTER)
        winner.row = replace(winner.row, verdict=report.CHOSEN)
        return winner

    def _leader(self) -> Trial:
        faster = [trial for trial in self.tried if trial.row.verdict == report.BEATEN]
        return max(faster, key=lambda trial: trial.speed_up, default=self.tried[0])

    def _plan(self, builder: VariantBuilder, recipe: VariantRecipe) -> QuantizationPlan | None:
        self._require_time()
        self._on_progress(Progress(f"building a variant: {recipe.method}"))
        try:
            return builder.plan(recipe)
        except UNSUITED as error:
            self._warn(f"no {recipe.method} variant could be built: {error.message}")
            return None

    def _try_nodes(
        self, builder: VariantBuilder, plan: QuantizationPlan, nodes: Sequence[QuantizableNode]
    ) -> Trial | None:
        if not nodes:
            return None
        self._require_time()
        variant = builder.build(plan, nodes, self.tried[0].variant.run)
        trial = self._try(variant)
        if not trial.holds or trial.speed_up < CLEAR_GAIN:
            for file in variant.files:
                file.unlink()
        return trial

    def _try(self, variant: TuningVariant) -> Trial:
        self._require_time()
        try:
            trial = self._measure(variant)
        except UNSUITED as error:
            trial = Trial(variant, replace(_row(variant, report.FAILED), detail=error.message))
        self.tried.append(trial)
        return trial

    def _measure(self, variant: TuningVariant) -> Trial:
        self._on_progress(Progress(f"measuring {variant.name}"))
        results, speed, on_data = self._trials.measure(variant)
        judged, budget = [results[index] for index in self._judged], self._options.budget
        accuracy = summarize(judged, self._labels, budget)
        detail = (on_data and on_data.miss) or miss(accuracy, budget)
        if not detail and (overall := miss(summarize(results, self._labels, budget), budget)):
            detail = f"with the samples that calibrated, {overall}"
        row = _row(variant, report.OVER_BUDGET if detail else _by_speed(speed))
        return Trial(
            variant, replace(row, speed=speed, accuracy=accuracy, task_accuracy=on_data, detail=detail), judged
        )

    def _left_s(self) -> float:
        return self._start_s + self._share * self._options.time_limit_s - self._clock()

    def _require_time(self) -> None:
        limit = self._options.max_candidates
        if limit is not None and len(self.tried) > limit:
            raise _SpentError
        if self._left_s() <= 0:
            self._warn(f"the time limit of {self._options.time_limit_s:g} s cut the search short; see --time-limit")
            raise _SpentError

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


def _by_speed(speed: Speed) -> str:
    """Whatever clearly beats the original counts as `BEATEN` until it is chosen."""
    return report.BEATEN if speed.low > 1 and speed.speed_up >= CLEAR_GAIN else report.NOT_CLEARLY_FASTER


def _row(variant: TuningVariant, verdict: str) -> Candidate:
    return Candidate(
        name=variant.name,
        verdict=verdict,
        size_bytes=sum(file.stat().st_size for file in variant.files),
        threads=variant.run.threads,
        fp16=bool(variant.run.fp16),
        fast_math=bool(variant.run.fast_math),
        kept_in_float=variant.kept_in_float,
    )
