"""The check's verdict in the test's own process, for tests of its rules that need no agent."""

import numpy as np

from edgehaul.check import load_on_host, make_reference
from edgehaul.check.precision import FLOAT16
from edgehaul_core.comparison import describe_failures

PRECISIONS = {
    "float32": lambda precision: precision,
    "float16": lambda precision: precision.at_most(FLOAT16),
    "int8": lambda precision: precision.after("static"),
}


def normal(*shape, seed=0, scale=1.0):
    return np.random.default_rng(seed).normal(0, scale, shape).astype(np.float32)


def reference_of(source, precision="float32", **given):
    reference = make_reference(source, **given)
    return reference.at(PRECISIONS[precision](reference.precision))


def verdict(reference, answers):
    """ "passed", or "skipped: ..." or "refused: ..." with the reason.

    `answers` is a model's path, or a function from a copy of each sample's right outputs to wrong ones.
    """
    if callable(answers):
        given = (answers({name: array.copy() for name, array in right.items()}) for right in reference.expected)
    else:
        given = map(load_on_host(answers, optimize=True).run, reference.inputs)
    if failures := describe_failures(reference.judge(given)):
        return f"refused: {failures}"
    return f"skipped: {reference.skip_reason}" if reference.skip_reason else "passed"
