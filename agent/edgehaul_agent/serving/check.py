"""The on-device check: a release must run its samples correctly before it may serve."""

from __future__ import annotations

import numpy as np

from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.serving.picture_check import check_pictures
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.comparison import OutputComparison, describe_failures
from edgehaul_core.comparison.bounds import read_bounds
from edgehaul_core.comparison.judge import Judge
from edgehaul_core.errors import CheckFailedError, InvalidInputError
from edgehaul_core.manifest import CheckPlan, Sample
from edgehaul_core.messages import PASSED, SKIPPED, CheckResult
from edgehaul_core.padding import cleared
from edgehaul_core.tensor_bytes import read_npz
from edgehaul_core.tensors import Tensors


def run_check(instance: Instance, keep_going: KeepGoing, *, passed_before: bool = False) -> CheckResult:
    """Raises CheckFailedError when an output is wrong, or when a sample that should run does not.

    The model is left in its initial state. `passed_before` says that this release has passed on this device.
    """
    results = [_check_copy(instance, copy, keep_going, passed_before) for copy in range(instance.copies)]
    if instance.manifest.check.pictures and instance.description.runnable:
        check_pictures(instance, keep_going)
        instance.forget_runs(keep_going)
    return results[0]


def _check_copy(instance: Instance, copy: int, keep_going: KeepGoing, passed_before: bool) -> CheckResult:
    plan = instance.manifest.check
    if not plan.samples or not (instance.description.runnable or plan.has_reference):
        return CheckResult(SKIPPED, plan.skip_reason)
    judge, only_nan, count = Judge(plan.tolerance), dict[str, bool](), 0
    for number, sample in enumerate(plan.samples, 1):
        try:
            outputs, _ = instance.run(read_npz(instance.folder / sample.inputs), keep_going, first=True, copy=copy)
        except InvalidInputError as error:
            if plan.generated and not plan.has_reference:
                continue
            message = f"the check failed on {plan.sample_kind} sample {number}: {error.message}"
            raise CheckFailedError(message, hint=error.hint) from error
        count += 1
        for name, array in outputs.items():
            if array.dtype.kind == "f" and array.size:
                only_nan[name] = only_nan.get(name, True) and bool(np.isnan(array).all())
        if sample.expected:
            judge_sample(judge, instance, sample, outputs)
    instance.forget_runs(keep_going)
    if plan.version and (names := [name for name, always in only_nan.items() if always]):
        raise CheckFailedError(
            f"the check failed on the device: output {names[0]!r} is all NaN on every {plan.sample_kind} sample",
            hint="Look for NaN among the weights. If the model is defined only for some inputs, give such --inputs.",
        )
    return _result(plan, judge.verdict(), count, passed_before)


def judge_sample(
    judge: Judge, instance: Instance, sample: Sample, outputs: Tensors
) -> tuple[Tensors, tuple[OutputComparison, ...]]:
    """Return the sample's expected outputs, and how `outputs` compare with them."""
    expected = cleared(read_npz(instance.folder / sample.expected), instance.padded) if sample.expected else {}
    bounds = read_bounds(instance.folder / sample.bounds) if sample.bounds else None
    return expected, judge.add(outputs, expected, bounds)


def _result(plan: CheckPlan, verdict: tuple[OutputComparison, ...], count: int, passed_before: bool) -> CheckResult:
    failures = describe_failures(verdict)
    if not failures:
        return CheckResult(PASSED if plan.can_pass else SKIPPED, plan.skip_reason, count, verdict)
    # Under version 1 of the check plan, a quantized model could serve although it missed its error budget on generated
    # samples. Such a release must still load.
    only_noise = plan.tolerance.min_snr_db is not None and all(c.passed or c.snr_db is not None for c in verdict)
    if not plan.version and plan.generated and only_noise and not passed_before:
        reason = f"a quantized model needs real samples, and on generated ones {failures}. Pass --inputs."
        return CheckResult(SKIPPED, reason, count, verdict)
    unlike = " A quantized model is best judged on real --inputs." if plan.generated and only_noise else ""
    raise CheckFailedError(
        f"the check failed on the device, with {plan.sample_kind} samples: {failures}",
        hint="Make sure that the reference belongs to this model; if the difference is harmless, pass --tolerance. "
        f"For an ONNX model, `deploy compare FILE --layers` finds the layer at which it begins.{unlike}",
    )
