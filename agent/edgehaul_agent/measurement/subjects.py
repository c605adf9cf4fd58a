"""Runs a measured model on its samples."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import numpy as np

from edgehaul_agent.serving.check import judge_sample
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.errors import InvalidInputError, UsageError
from edgehaul_core.measurement import MeasuredModel, SampleResult
from edgehaul_core.tensor_bytes import read_npz
from edgehaul_core.tensors import Tensors


def inputs_of(subject: MeasuredModel, instance: Instance) -> Tensors:
    manifest = subject.manifest
    path = subject.inputs or next((sample.inputs for sample in manifest.check.samples), None)
    if path is None:
        raise InvalidInputError("the release has no sample to run", hint="Pass --inputs.")
    if path not in {file.path for file in manifest.files}:
        raise UsageError(f"the inputs {path!r:.200} are not among the manifest's files")
    return read_npz(instance.folder / path)


def evaluate(launcher: Launcher, subject: MeasuredModel, keep_going: KeepGoing) -> Generator[SampleResult, None, None]:
    """Yield each sample's result. The last also fails an output whose top class differed on too many samples."""
    plan = subject.manifest.check
    judge = Judge(plan.tolerance)
    with closing(launcher.launch(subject.manifest, subject.settings, keep_going)) as instance:
        for sample in plan.samples:
            outputs, _ = instance.run(read_npz(instance.folder / sample.inputs), keep_going, first=True)
            expected, comparisons = judge_sample(judge, instance, sample, outputs)
            if sample is plan.samples[-1]:
                comparisons = tuple(map(judge.with_top_classes, comparisons))
            top1 = {
                name: float(np.mean(outputs[name].argmax(-1) == reference.argmax(-1)))
                for name, reference in expected.items()
                if reference.dtype.kind == "f" and reference.ndim and reference.size and reference.shape[-1] > 1
                if name in outputs and outputs[name].shape == reference.shape
            }
            yield SampleResult(comparisons, top1)
