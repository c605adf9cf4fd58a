"""Measuring variants on a device that is under lease."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import Protocol

from edgehaul.client.measurement import MeasurementLease
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.performance.profiling.statistics import paired_ratio
from edgehaul.performance.tuning.candidates import DeviceModel
from edgehaul.performance.tuning.report import Speed
from edgehaul.performance.tuning.variants import TuningVariant
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.tune_options import THROUGHPUT, TuneOptions
from edgehaul.release.uploads import Uploads
from edgehaul.samples.labelled.budget import AccuracyJudge, TaskAccuracy
from edgehaul_core.manifest import MAX_TIMEOUT_S, File
from edgehaul_core.measurement import Batch, MeasuredModel, SampleResult, TimingPlan

_QUICK = TimingPlan(runs=10, duration_s=1.0, limit_s=20.0, warm_up_runs=2)
_THOROUGH = TimingPlan(runs=50, duration_s=2.0, limit_s=30.0, warm_up_runs=2)
_HOPELESS = 0.25
_PATIENCE_S, _PATIENCE_RUNS = 10.0, 50
"""A candidate's run may take this long, and this many of the baseline's runs."""
_LOAD_PATIENCE_S = 60.0


class Trials(Protocol):
    """What the search needs of a device."""

    def set_baseline(self, variant: TuningVariant) -> None:
        """Time all later variants beside this one."""

    def measure(self, variant: TuningVariant) -> tuple[list[SampleResult], Speed, TaskAccuracy | None]:
        """A result for each sample, the speed beside the baseline's, and the accuracy on any labelled data.

        The baseline comes first. One that is far slower, and no step towards another, gets no results.
        """

    def confirm(self, variant: TuningVariant) -> Speed:
        """The speed again, from more runs."""


@dataclass
class DeviceTrials:
    """The baseline's files and all samples stay on the device until `held` ends. A candidate that hangs is killed."""

    context: DeviceContext
    uploads: Uploads
    lease: MeasurementLease
    held: ExitStack
    to_device: Callable[[TuningVariant], DeviceModel]
    options: TuneOptions
    judge: AccuracyJudge[MeasuredModel] | None
    on_progress: OnProgress
    baseline: TuningVariant = field(init=False)
    _baseline_s: float = 0.0
    _held_files: set[File] = field(default_factory=set)

    def set_baseline(self, variant: TuningVariant) -> None:
        self.baseline, built = variant, self.to_device(variant)
        self._hold({**built.samples, **built.model})

    def measure(self, variant: TuningVariant) -> tuple[list[SampleResult], Speed, TaskAccuracy | None]:
        with self._staged(variant) as subject:
            speed = self._time(subject, _QUICK)
            if variant == self.baseline:
                self._baseline_s = speed.p50_ms / 1000
            elif variant.method is None and speed.high < _HOPELESS:
                return [], speed, None
            results = list(map(self.to_device(variant).in_source_names, self.lease.evaluate(subject)))
            return results, speed, self.judge(subject) if self.judge else None

    def confirm(self, variant: TuningVariant) -> Speed:
        with self._staged(variant) as subject:
            return self._time(subject, _THOROUGH)

    def _hold(self, files: dict[File, Path]) -> None:
        def sending(sent_bytes: int, total_bytes: int) -> None:
            self.on_progress(Progress("sending", sent_bytes, total_bytes))

        if not files.keys() <= self._held_files:
            self.held.enter_context(self.context.client.staged(self.uploads.stream(files), sending))
            self._held_files.update(files)

    @contextmanager
    def _staged(self, variant: TuningVariant) -> Iterator[MeasuredModel]:
        built = self.to_device(variant)
        self._hold(built.samples)
        with self.context.client.staged(self.uploads.stream(built.model)):
            yield self._subject(variant)

    def _subject(self, variant: TuningVariant) -> MeasuredModel:
        run = variant.run
        if variant != self.baseline:
            run_timeout_s = min(_PATIENCE_S + _PATIENCE_RUNS * self._baseline_s, MAX_TIMEOUT_S)
            load_timeout_s = max(self.options.time_limit_s, _LOAD_PATIENCE_S)
            run = replace(
                run,
                run_timeout_s=run.run_timeout_s or run_timeout_s,
                load_timeout_s=run.load_timeout_s or load_timeout_s,
            )
        return MeasuredModel(replace(self.to_device(variant).manifest, options=run), self.context.settings)

    def _time(self, subject: MeasuredModel, plan: TimingPlan) -> Speed:
        baseline = self._subject(self.baseline)
        subjects = [baseline] if subject == baseline else [baseline, subject]
        plan = replace(plan, saturated=self.options.objective == THROUGHPUT or None)
        batches = [event for event in self.lease.time(subjects, plan) if isinstance(event, Batch)]
        own = [time_ns for batch in batches if batch.subject == len(subjects) - 1 for time_ns in batch.latency_ns]
        if len(subjects) == 1:
            return Speed(median(own) / 1e6)
        ratio = paired_ratio(batches)
        return Speed(median(own) / 1e6, 1 / ratio.value, 1 / ratio.high, 1 / max(ratio.low, 1e-9))
