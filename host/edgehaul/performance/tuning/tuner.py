"""Tuning one model on one device, from its samples to the tuned file."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edgehaul.check import Reference
from edgehaul.check.bounds.quantized import without_budget
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.compiler import put_in_place, require_output, staging
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.pipeline.pass_manager import rewrite
from edgehaul.compiler.quantization.accuracy_search import loosened
from edgehaul.compiler.targets import Target
from edgehaul.performance.tuning.accuracy import (
    budget_floor_db,
    weak_check,
)
from edgehaul.performance.tuning.backends import is_tunable, names_a_backend, offers_of, usable_backends
from edgehaul.performance.tuning.candidates import DeviceModels
from edgehaul.performance.tuning.report import Tuning
from edgehaul.performance.tuning.scoreboard import Scoreboard
from edgehaul.performance.tuning.search import VariantSearch
from edgehaul.performance.tuning.trials import DeviceTrials
from edgehaul.performance.tuning.tuned_file import TunedFile
from edgehaul.performance.tuning.variants import STATIC, VariantBuilder
from edgehaul.release import tuning_metadata
from edgehaul.release.accuracy_meters import score_on_device
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.source import ReleaseSource
from edgehaul.release.tune_options import Budget, TuneOptions
from edgehaul.samples import fingerprint
from edgehaul.samples.labelled.budget import AccuracyJudge
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.comparison import DEFAULT_MIN_SNR_DB
from edgehaul_core.errors import InvalidInputError, UnsupportedModelError, UsageError
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.measurement import MeasuredModel
from edgehaul_core.tensors import Tensors

MAX_BORROWED_SAMPLES = 32
_FEW_FOR_TOP1 = 50


@dataclass(frozen=True)
class _Split:
    """`judged` indexes the reference's samples."""

    judged: Sequence[int]
    calibration: Callable[[], Iterator[Tensors]] | None
    calibration_count: int


def tune(context: DeviceContext, builder: ReleaseBuilder, output: Path, on_progress: OnProgress) -> Tuning:
    """Write the fastest variant within the budget to `output`, and what checks it beside that."""
    require_output(output, [builder.source.path, *builder.source.model().files.values()], [".onnx"])
    resolved = builder.first_target(context)
    require_tunable(builder.source, resolved.target)
    return tune_for(context, usable_backends(context, builder, resolved, on_progress), builder, output, on_progress)


def require_tunable(source: ReleaseSource, target: Target) -> None:
    if not source.compiles:
        raise UnsupportedModelError(
            f"{source.path.name} cannot be tuned", hint="Give an ONNX, PyTorch or Paddle model."
        )
    if not is_tunable(target):
        hint = "A simulator's times say nothing about its chip; tune on a real device." * target.simulated
        raise UnsupportedModelError(f"the {target.backend} back end cannot be tuned for", hint=hint)


def tune_for(
    context: DeviceContext,
    backends: Sequence[ResolvedTarget],
    builder: ReleaseBuilder,
    output: Path,
    on_progress: OnProgress,
) -> Tuning:
    """The first of `backends` serves the original."""
    options, started_s = builder.options.tune, time.monotonic()
    assert options is not None
    judge, job = _judge(context, builder, on_progress), _job(builder, on_progress)
    default_budget, gate = not (options.has_budget or judge), builder.options.accuracy
    if judge and options.min_snr_db is None and options.min_cosine is None:
        options = replace(options, min_snr_db=loosened(job.reference).tolerance.min_snr_db)
    budget = replace(options.budget, min_accuracy=gate.min_accuracy, max_accuracy_drop=gate.max_drop)
    _require_measurable(options, job.reference.expected[0])
    split = _split(job, options)
    # The original is what a plain push would serve, so that no lossy variant gets the credit for the compiler's gain.
    offers = offers_of(context, builder, backends, on_progress)
    original = offers[0].plain()
    to_device = DeviceModels(builder, backends, held_to_parts(job.reference, budget), on_progress)
    with suppress(*UNSUITED):  # A long build need not hold the lease. The search meets any failure again.
        to_device(original)
    portable = next((each for each in backends if not each.toolchain), None)
    labels = {name for name, array in job.reference.expected[0].items() if array.dtype.kind != "f"}

    with staging(builder.source.path, output) as folder, scratch_folder() as scratch:
        variant_builder = (
            None if job.header.is_quantized() or not portable else _variant_builder(job, portable, split, scratch)
        )
        with context.lease(f"tuning {builder.name}", on_progress) as lease, ExitStack() as held:
            trials = DeviceTrials(context, builder.uploads, lease, held, to_device, options, judge, on_progress)
            file = TunedFile(context, builder, backends, split.judged, budget, folder / output.name)
            board = Scoreboard(trials, options, split.judged, labels, partial(file.refusal, lease), on_progress)
            winner = VariantSearch(board, variant_builder).run(offers)
        written = file.write(winner)
        put_in_place(written.files, output)
    return Tuning(
        output=str(output),
        check_file=str(tuning_metadata.check_path(output)),
        tuned_on=context.name,
        hardware=str(written.metadata.hardware),
        objective=options.objective,
        only_backend=original.backend if names_a_backend(builder.options) else None,
        budget=budget,
        default_budget=default_budget,
        recipe=builder.source.recipe(),
        judged_samples=len(split.judged),
        calibration_samples=split.calibration_count,
        chosen=winner.row,
        candidates=tuple(trial.row for trial in (*board.rejected, *board.tried)),
        check_snr_db=written.metadata.min_snr_db,
        elapsed_s=round(time.monotonic() - started_s, 1),
        warnings=(
            *builder.options.left_out(),
            *_caveats(job, split, options),
            *written.warnings,
            *board.warnings,
            *weak_check(written.metadata.min_snr_db),
        ),
    )


def _judge(
    context: DeviceContext, builder: ReleaseBuilder, on_progress: OnProgress
) -> AccuracyJudge[MeasuredModel] | None:
    if (data := builder.options.budget_data) is None:
        return None
    data.scorer(builder.source.recipe())
    return builder.options.accuracy.judge(
        lambda subject: score_on_device(context.client, subject, data, "measuring accuracy", on_progress), context.name
    )


def _job(builder: ReleaseBuilder, on_progress: OnProgress) -> CompileJob:
    on_progress(Progress("computing reference outputs"))
    job = builder.job()
    if job.reference.skip_reason:
        raise UnsupportedModelError(f"accuracy cannot be measured: {job.reference.skip_reason}")
    return job


def held_to_parts(reference: Reference, budget: Budget) -> Reference:
    """The budget is an average that the host judges. The device judges what that may hide: parts and decisions."""
    floor_db = min(budget_floor_db(budget), DEFAULT_MIN_SNR_DB)
    precision = replace(reference.precision, budgeted=True, min_snr_db=floor_db, keeps_decisions=budget.keeps_decisions)
    return reference.at(precision).with_bounds(without_budget)


def _require_measurable(options: TuneOptions, outputs: Tensors) -> None:
    """A budget that nothing can miss would let any variant win."""
    has_choices = (array.dtype.kind != "f" or (array.ndim and array.shape[-1] > 1) for array in outputs.values())
    if options.min_top1 is not None and not any(has_choices):
        raise UsageError(
            "--min-top1 needs an output with labels, or with several scores along its last axis",
            hint="Use --min-snr-db or --min-cosine.",
        )


def _split(job: CompileJob, options: TuneOptions) -> _Split:
    """Samples are told apart by content, so that a copy of one that calibrated does not judge."""
    samples = job.reference.inputs
    marks = [fingerprint([sample]) for sample in samples]
    calibration: Callable[[], Iterator[Tensors]]
    if options.calibration is None:
        borrowed = list(dict(zip(marks, samples, strict=True)).values())[1::2][:MAX_BORROWED_SAMPLES]
        calibration = borrowed.__iter__
    else:
        calibration = replace(job, options=replace(job.options, calibration=options.calibration)).calibration
    used = {fingerprint([sample]) for sample in calibration()}
    judged = [index for index, mark in enumerate(marks) if mark not in used]
    if not judged:
        raise InvalidInputError(
            "every sample of --inputs is also in --calibration, so none is left to measure accuracy",
            hint="Give other samples, or leave out --calibration to have --inputs divided.",
        )
    return _Split(judged, calibration if used else None, len(used))


def _variant_builder(job: CompileJob, resolved: ResolvedTarget, split: _Split, scratch: Path) -> VariantBuilder:
    # Told of quantization, the passes make no fused operator that has no integer form.
    goal = CompileConfig(replace(job.options, quantize=STATIC), resolved.target)
    rewritten = rewrite(job, goal, scratch / "float.onnx")
    goal = replace(goal, left_out=tuple(step.name for step in rewritten.passes if step.fault))
    reference = job.quantized_reference(STATIC).only(split.judged[:1])
    return VariantBuilder(OnnxModel.from_file(rewritten.files[-1]), goal, reference, split.calibration, scratch)


def _caveats(job: CompileJob, split: _Split, options: TuneOptions) -> Iterator[str]:
    if job.header.is_quantized():
        yield "the model is quantized already, so no other precision was tried; tune its float source for more"
    elif split.calibration is None:
        yield "static int8 was not tried: it needs one sample to calibrate, and another to measure accuracy"
    if options.min_top1 is not None and len(split.judged) < _FEW_FOR_TOP1:
        yield f"top-1 agreement rests on {len(split.judged)} sample(s), and may be lower on others"
