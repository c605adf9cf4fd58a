"""Runs the passes, and starts again without any pass that changes the model's outputs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgehaul.compiler import opsets, passes
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.graph.result import PassResult, changed
from edgehaul.compiler.graph.traversal import count_nodes
from edgehaul.compiler.graph.weightless import infer_shapes
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.passes import Pass
from edgehaul.compiler.pipeline.verify import VerificationResult, verify
from edgehaul.compiler.report import RECIPE_KEY, PassReport
from edgehaul_core.errors import CheckFailedError, CompileError, EdgehaulError

MAX_ROUNDS = 8
_LAYOUT_PASS = "nhwc-layout"


def _infer_shapes(onnx_model: OnnxModel, config: CompileConfig) -> PassResult:
    infer_shapes(onnx_model)
    return changed("stored the shapes that can be inferred")


_VERSIONS = Pass("convert-opset", opsets.fit_versions, required=True)
_SHAPES = Pass("infer-shapes", _infer_shapes, required=True)


@dataclass(frozen=True)
class Rewritten:
    """The result of the passes. The model is the last of `files`. A `draft` is kept for a further stage."""

    files: list[Path]
    draft: OnnxModel | None
    nodes_before: int
    nodes_after: int
    passes: tuple[PassReport, ...]
    verdict: VerificationResult


class _PassFailedError(Exception):
    def __init__(self, culprit: Pass, fault: str) -> None:
        self.culprit, self.fault = culprit, fault


@dataclass
class _Run:
    """One run of all passes. `steps` lists the passes that changed the model, in order, each with its detail."""

    onnx_model: OnnxModel
    config: CompileConfig
    left_out: dict[str, str]
    offered: dict[str, None] = field(default_factory=dict)
    steps: list[tuple[Pass, str]] = field(default_factory=list)

    def run_all(self) -> None:
        if self.config.opset_only:
            self.run_once([_VERSIONS, _SHAPES] if self.config.infer_shapes else [_VERSIONS])
            return
        self.run_once(passes.FIRST)
        self.run_to_fixed_point()
        if self.run_once([_VERSIONS]):
            self.run_to_fixed_point()
        self.run_once(passes.LAST)

    def run_to_fixed_point(self) -> None:
        for _ in range(MAX_ROUNDS):
            if not self.run_once(passes.REPEATED):
                return

    def run_once(self, sequence: Sequence[Pass]) -> bool:
        count = len(self.steps)
        for step in sequence:
            self.offered[step.name] = None
            if step.name not in self.left_out and (result := self._apply(step)).modified:
                self.steps.append((step, result.detail))
        return len(self.steps) > count

    def reports(self) -> tuple[PassReport, ...]:
        details = {name: [detail for step, detail in self.steps if step.name == name] for name in self.offered}
        return tuple(
            PassReport(name, bool(texts), "; ".join(texts), self.left_out.get(name, ""))
            for name, texts in details.items()
        )

    def _apply(self, step: Pass) -> PassResult:
        try:
            return step.run(self.onnx_model, self.config)
        except (EdgehaulError, OSError, MemoryError):
            raise
        except Exception as error:  # A pass that fails on an unusual graph is skipped, and compilation goes on.
            raise _PassFailedError(step, f"it failed with {type(error).__name__}: {error}") from error


def rewrite(job: CompileJob, config: CompileConfig, output: Path, *, as_draft: bool = False) -> Rewritten:
    """Write the rewritten model to `output`, which must be in a scratch folder.

    `as_draft` is for a model that only a further stage reads: its weights are spilled, and the result keeps it.
    Raises CompileError for a fault in a required pass, and CheckFailedError if the source fails the reference too.
    """
    left_out: dict[str, str] = {}
    while True:
        try:
            return _attempt(job, config, output, left_out, as_draft)
        except _PassFailedError as failure:
            if failure.culprit.required:
                raise CompileError(
                    f"{failure.culprit.name} failed on {job.source.name}, so nothing was written: {failure.fault}",
                    hint="Try real samples with --inputs, since noise can mislead a quantized model."
                    if job.reference.generated and job.reference.precision.budgeted
                    else "Skip that step (for a push, pass --no-compile), and report this compiler bug.",
                ) from failure
            left_out[failure.culprit.name] = failure.fault


def _attempt(
    job: CompileJob, config: CompileConfig, output: Path, left_out: dict[str, str], as_draft: bool
) -> Rewritten:
    run = _Run(OnnxModel.read(job.source, job.data_files), config, left_out)
    nodes_before = count_nodes(run.onnx_model.model)
    run.run_all()
    nodes_after, reports, steps = count_nodes(run.onnx_model.model), run.reports(), [step for step, _ in run.steps]
    if config.recipe:
        run.onnx_model.set_metadata(RECIPE_KEY, config.recipe)
    draft = run.onnx_model.spilled(output.parent) if as_draft else None
    files = draft.copy().write_draft(output) if draft else run.onnx_model.write(output)
    del run  # The runtime is about to load the weights again.
    verdict = verify(output, job.reference)
    if verdict.fault:
        source = verify(job.source, job.reference, job)
        if not source.loads:
            verdict = VerificationResult(skip_reason=f"the host cannot run {job.source.name}: {source.fault}")
        elif source.fault:
            unlike_real_data = job.reference.generated and job.reference.precision.budgeted
            fix = "judge this quantized model on real --inputs" if unlike_real_data else "widen --tolerance"
            raise CheckFailedError(
                f"{job.source.name} does not give the expected outputs for the {job.reference.sample_kind} samples: "
                f"{source.fault}",
                hint=f"Check that --expected or --source belongs to this model, or {fix}.",
            )
        elif not steps:
            raise CompileError(f"{job.source.name} gives other outputs after only being saved again: {verdict.fault}")
        else:
            raise _PassFailedError(_culprit(job, config, output, steps), verdict.fault)
    return Rewritten(files, draft, nodes_before, nodes_after, reports, verdict)


def _culprit(job: CompileJob, config: CompileConfig, output: Path, steps: Sequence[Pass]) -> Pass:
    """Bisect for a step that turns a correct model into a wrong one. This relies on passes being deterministic."""

    def wrong_after(last: int) -> bool:
        onnx_model, taken = OnnxModel.read(job.source, job.data_files), steps[: last + 1]
        for step in taken:
            step.run(onnx_model, config)
        onnx_model.write(output)
        turned = any(step.name == _LAYOUT_PASS for step in taken)
        return bool(verify(output, job.reference, None if turned else job).fault)

    return steps[bisect_left(range(len(steps) - 1), True, key=wrong_after)]
