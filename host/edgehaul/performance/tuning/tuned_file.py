"""The file that tuning writes, with the check that a push of it will apply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul.check.picture_range import record_assumption
from edgehaul.client.measurement import MeasurementLease
from edgehaul.common.progress import silent
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.report import RECIPE_KEY, TUNING_KEY
from edgehaul.performance.tuning.accuracy import check_snr_db, lowest_snr_db, representative
from edgehaul.performance.tuning.report import ORIGINAL
from edgehaul.performance.tuning.scoreboard import Trial
from edgehaul.performance.tuning.variants import STATIC
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.recipe.stored import recipe_text, worth_keeping
from edgehaul.release.tune_options import Budget
from edgehaul.release.tuning_metadata import TuningMetadata, VendorBuildOptions, check_path, write_check_file
from edgehaul_core.comparison import describe_failures
from edgehaul_core.measurement import MeasuredModel

CHECKED_SAMPLES = 4
_FLOAT32_DB = 100.0


@dataclass(frozen=True)
class WrittenModel:
    metadata: TuningMetadata
    files: list[Path]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class TunedFile:
    """Writes a trial's variant to `path`. `judged` indexes the samples to which a trial's results belong."""

    context: DeviceContext
    builder: ReleaseBuilder
    backends: Sequence[ResolvedTarget]
    judged: Sequence[int]
    budget: Budget
    path: Path

    def write(self, trial: Trial) -> WrittenModel:
        job, options = self.builder.job(), self.builder.options
        assert options.tune
        draft, assumption = OnnxModel.from_file(trial.variant.files[-1]), tuple[str, ...]()
        if trial.variant.method == STATIC:
            calibration = options.inputs if options.tune.calibration is None else options.tune.calibration
            assumption = record_assumption(draft.model, job.header, calibration, job.images)
        if recipe := worth_keeping(self.builder.source.recipe()):
            draft.set_metadata(RECIPE_KEY, recipe_text(recipe))
        metadata = self._write_check(trial)
        draft.set_metadata(TUNING_KEY, metadata.to_json())
        return WrittenModel(metadata, [check_path(self.path), *draft.write(self.path)], assumption)

    def refusal(self, lease: MeasurementLease, trial: Trial) -> str:
        """Why a push of this trial's file would be refused on the device; empty if it would not.

        A push derives its bounds from the few samples that the file keeps, so they differ a little from the search's.
        """
        written = self.write(trial)
        try:
            with self.builder.of_tuned(self.path) as tuned:
                bundle = tuned.build_for(self._backend_of(trial), silent)
                with self.context.client.staged(tuned.uploads.stream(bundle.files)):
                    results = lease.evaluate(MeasuredModel(bundle.manifest, self.context.settings))
        finally:
            for file in written.files:
                file.unlink()
        return next(filter(None, (describe_failures(result.outputs) for result in results)), "")

    def _backend_of(self, trial: Trial) -> ResolvedTarget:
        return next(each for each in self.backends if each.target.backend == trial.variant.backend)

    def _write_check(self, trial: Trial) -> TuningMetadata:
        """The check gets the samples that fared worst, but none whose labels differed, as it wants those equal."""
        reference, variant, typical = self.builder.job().reference, trial.variant, representative(trial.results)
        results = sorted(zip(self.judged, trial.results, strict=True), key=lambda pair: lowest_snr_db(pair[1]))
        usable = [index for index, result in results if result in typical and all(o.passed for o in result.outputs)]
        checked = [(reference.inputs[index], reference.expected[index]) for index in usable[:CHECKED_SAMPLES]]
        # Another runtime's float32 may hold the budget and still miss float32's bounds, as with an approximate exp.
        lowest_db = min(map(lowest_snr_db, typical))
        inexact = variant.lossy or (not variant.name.startswith(ORIGINAL) and lowest_db < _FLOAT32_DB)
        resolved, options = self._backend_of(trial), self.builder.options.compile
        options = replace(options, precision_mode=variant.precision_mode or options.precision_mode)
        return TuningMetadata(
            variant=variant.name,
            hardware=self.context.hardware_kind(resolved.capabilities),
            budget=self.budget,
            check_digest=write_check_file(self.path, checked),
            min_snr_db=check_snr_db(trial.results, self.budget) if inexact else None,
            backend=variant.backend,
            concurrency=variant.run.concurrency,
            threads=variant.run.threads,
            fp16=variant.run.fp16,
            fast_math=variant.run.fast_math,
            build=VendorBuildOptions.of(options) if resolved.toolchain else None,
        )
