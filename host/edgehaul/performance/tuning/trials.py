"""Measuring variants on a device that is under lease."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median
from typing import Protocol

from edgehaul.client.measurement import MeasurementLease
from edgehaul.performance.profiling.statistics import paired_ratio
from edgehaul.performance.tuning.report import Speed
from edgehaul.performance.tuning.variants import TuningVariant
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.tune_options import THROUGHPUT, TuneOptions
from edgehaul.release.uploads import Uploads
from edgehaul.samples.labelled.budget import AccuracyJudge, TaskAccuracy
from edgehaul_core.manifest import MAX_TIMEOUT_S, File, Manifest
from edgehaul_core.measurement import Batch, MeasuredModel, SampleResult, TimingPlan

_QUICK = TimingPlan(runs=10, duration_s=1.0, limit_s=20.0, warm_up_runs=2)
_THOROUGH = TimingPlan(runs=50, duration_s=2.0, limit_s=30.0, warm_up_runs=2)
_HOPELESS = 0.25
_PATIENCE_S, _PATIENCE_RUNS = 10.0, 50
"""A candidate's run may take this long, and this many of the original's runs."""
_LOAD_PATIENCE_S = 60.0


class Trials(Protocol):
    """What the search needs of a device."""

    def measure(self, variant: TuningVariant) -> tuple[list[SampleResult], Speed, TaskAccuracy | None]:
        """A result for each sample, the speed beside the original's, and the accuracy on any labelled data.

        The original comes first. One that is far slower, and no step towards another, gets no results.
        """

    def confirm(self, variant: TuningVariant) -> Speed:
        """The speed again, from more runs."""


@dataclass
class DeviceTrials:
    """`template` holds the samples. Its files and the original's must be staged meanwhile.

    `to_device` turns a variant into the files that its back end loads. A candidate that hangs is killed.
    """

    context: DeviceContext
    uploads: Uploads
    lease: MeasurementLease
    template: Manifest
    original: TuningVariant
    to_device: Callable[[TuningVariant], ModelFiles]
    options: TuneOptions
    judge: AccuracyJudge[MeasuredModel] | None = None
    _original_s: float = 0.0

    def measure(self, variant: TuningVariant) -> tuple[list[SampleResult], Speed, TaskAccuracy | None]:
        with self._staged(variant) as subject:
            speed = self._time(subject, _QUICK)
            if variant == self.original:
                self._original_s = speed.p50_ms / 1000
            elif variant.method is None and speed.high < _HOPELESS:
                return [], speed, None
            return self.lease.evaluate(subject), speed, self.judge(subject) if self.judge else None

    def confirm(self, variant: TuningVariant) -> Speed:
        with self._staged(variant) as subject:
            return self._time(subject, _THOROUGH)

    @contextmanager
    def _staged(self, variant: TuningVariant) -> Iterator[MeasuredModel]:
        model = self.to_device(variant)
        with self.context.client.staged(self.uploads.stream(model.files)):
            yield self._subject(variant, model)

    def _subject(self, variant: TuningVariant, model: ModelFiles) -> MeasuredModel:
        replaced, run = set(self.template.model_files), variant.run
        files: list[File] = [*model.files, *(file for file in self.template.files if file not in replaced)]
        if variant != self.original:
            run_timeout_s = min(_PATIENCE_S + _PATIENCE_RUNS * self._original_s, MAX_TIMEOUT_S)
            load_timeout_s = max(self.options.time_limit_s, _LOAD_PATIENCE_S)
            run = replace(
                run,
                run_timeout_s=run.run_timeout_s or run_timeout_s,
                load_timeout_s=run.load_timeout_s or load_timeout_s,
            )
        manifest = replace(
            self.template, backend=variant.backend, model=model.main.path, files=tuple(files), options=run
        )
        return MeasuredModel(manifest, self.context.settings)

    def _time(self, subject: MeasuredModel, plan: TimingPlan) -> Speed:
        baseline = self._subject(self.original, self.to_device(self.original))
        subjects = [baseline] if subject == baseline else [baseline, subject]
        plan = replace(plan, saturated=self.options.objective == THROUGHPUT or None)
        batches = [event for event in self.lease.time(subjects, plan) if isinstance(event, Batch)]
        own = [time_ns for batch in batches if batch.subject == len(subjects) - 1 for time_ns in batch.latency_ns]
        if len(subjects) == 1:
            return Speed(median(own) / 1e6)
        ratio = paired_ratio(batches)
        return Speed(median(own) / 1e6, 1 / ratio.value, 1 / ratio.high, 1 / max(ratio.low, 1e-9))
