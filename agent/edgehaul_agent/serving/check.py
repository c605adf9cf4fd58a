"""The check: a release runs its samples on this device before it may serve."""

from __future__ import annotations

from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.worker.process import Wanted
from edgehaul_core.comparison import OutputComparison, compare, describe_failures, miss_only_by_noise, worst
from edgehaul_core.errors import CheckFailedError, InvalidInputError
from edgehaul_core.reports import PASSED, SKIPPED, CheckResult
from edgehaul_core.tensor_bytes import read_npz


def run_check(instance: Instance, wanted: Wanted, *, passed_before: bool = False) -> CheckResult:
    """Raises CheckFailedError when an output is wrong, or when a sample that should run does not.

    A quantized model that misses its budget on generated samples is excused, unless it has `passed_before`.
    """
    plan = instance.manifest.check
    if not instance.description.runnable and not plan.has_reference:
        return CheckResult(SKIPPED, plan.skip_reason)
    comparisons: list[OutputComparison] = []
    for number, sample in enumerate(plan.samples, 1):
        try:
            outputs, _ = instance.run(read_npz(instance.folder / sample.inputs), wanted, first=True)
        except InvalidInputError as error:
            if plan.generated and not plan.has_reference:
                return CheckResult(SKIPPED, plan.skip_reason)
            raise CheckFailedError(f"the check failed on sample {number}: {error.message}", hint=error.hint) from error
        if sample.expected:
            comparisons += compare(outputs, read_npz(instance.folder / sample.expected), plan.tolerance)
    if not comparisons:
        return CheckResult(SKIPPED, plan.skip_reason, len(plan.samples))
    failures = describe_failures(worst(comparisons))
    if not failures:
        return CheckResult(PASSED, "", len(plan.samples), worst(comparisons))
    if plan.generated and not passed_before and miss_only_by_noise(comparisons, plan.tolerance):
        reason = f"a quantized model needs real samples, and on generated ones {failures}. Pass --inputs."
        return CheckResult(SKIPPED, reason, len(plan.samples), worst(comparisons))
    raise CheckFailedError(
        f"the check failed on the device: {failures}",
        hint="Make sure that the reference belongs to this model; if the difference is harmless, pass --tolerance. "
        "For an ONNX model, `deploy compare FILE --layers` finds the layer at which it begins.",
    )
