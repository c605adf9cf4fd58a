"""Measuring variants on a device that is under lease."""

from __future__ import annotations

from collections.abc import Iterator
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
from edgehaul.release.uploads import Uploads
from edgehaul.samples.labelled.budget import AccuracyJudge, TaskAccuracy
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.measurement import Batch, MeasuredModel, SampleResult, TimingPlan

_QUICK = TimingPlan(runs=10, duration_s=1.0, limit_s=20.0, warm_up_runs=2)
_THOROUGH = TimingPlan(runs=50, duration_s=2.0, limit_s=30.0, warm_up_runs=2)


class Trials(Protocol):
    """What the search needs of a device."""

    def measure(self, variant: TuningVariant) -> tuple[list[SampleResult], Speed, TaskAccuracy | None]:
        """A result for each sample, the speed beside the original's, and the accuracy on any labelled data.

        The original comes first.
        """

    def confirm(self, variant: TuningVariant) -> Speed:
        """The speed again, from more runs."""


@dataclass(frozen=True)
class DeviceTrials:
    """`template` holds the samples. Its files and the original's must be staged meanwhile."""

    context: DeviceContext
    uploads: Uploads
    lease: MeasurementLease
    template: Manifest
    original: TuningVariant
    original_files: ModelFiles
    judge: AccuracyJudge[MeasuredModel] | None = None

    def measure(self, variant: TuningVariant) -> tuple[list[SampleResult], Speed, TaskAccuracy | None]:
        with self._staged(variant) as subject:
            return (
                self.lease.evaluate(subject),
                self._time(subject, _QUICK),
                self.judge(subject) if self.judge else None,
            )

    def confirm(self, variant: TuningVariant) -> Speed:
        with self._staged(variant) as subject:
            return self._time(subject, _THOROUGH)

    @contextmanager
    def _staged(self, variant: TuningVariant) -> Iterator[MeasuredModel]:
        model = ModelFiles.gather(variant.files[-1], "model")
        with self.context.client.staged(self.uploads.stream(model.files)):
            yield self._subject(variant, model)

    def _subject(self, variant: TuningVariant, model: ModelFiles) -> MeasuredModel:
        replaced = set(self.template.model_files)
        files: list[File] = [*model.files, *(file for file in self.template.files if file not in replaced)]
        manifest = replace(self.template, model=model.main.path, files=tuple(files), options=variant.run)
        return MeasuredModel(manifest, self.context.settings)

    def _time(self, subject: MeasuredModel, plan: TimingPlan) -> Speed:
        baseline = self._subject(self.original, self.original_files)
        subjects = [baseline] if subject == baseline else [baseline, subject]
        batches = [event for event in self.lease.time(subjects, plan) if isinstance(event, Batch)]
        own = [time_ns for batch in batches if batch.subject == len(subjects) - 1 for time_ns in batch.latency_ns]
        if len(subjects) == 1:
            return Speed(median(own) / 1e6)
        ratio = paired_ratio(batches)
        return Speed(median(own) / 1e6, 1 / ratio.value, 1 / ratio.high, 1 / max(ratio.low, 1e-9))
