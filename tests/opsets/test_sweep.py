"""A seeded sample of benchmarks/opset_sweep.py."""

import random

from support import node_cases
from support.node_cases import INVALID, RIGHT, WRONG


def sample(cases, count, seed):
    """Some versions of onnx refuse one of their own cases."""
    return [case for case in random.Random(seed).sample(cases, count) if node_cases.is_valid(case.model)]


def outcomes(cases, convert, opset):
    return {case.name: node_cases.judge(case, convert(case.model, opset)) for case in cases}


def named(results, *wanted):
    return [name for name, outcome in results.items() if outcome in wanted]


def test_no_wrong_result_and_more_conversions_than_version_converter():
    """One test, since making ONNX's cases takes longer than converting them."""
    for opset in (13, 11):
        cases = sample(node_cases.cases_for(opset), 150, seed=opset)
        ours = outcomes(cases, node_cases.with_edgehaul, opset)
        theirs = outcomes(cases, node_cases.with_version_converter, opset)
        assert named(ours, WRONG, INVALID) == []
        assert len(named(ours, RIGHT)) >= 1.3 * len(named(theirs, RIGHT)) > 0

    cases = sample(node_cases.cases_for(21, upward=True), 60, seed=0)
    ours = outcomes(cases, node_cases.with_edgehaul, 21)
    assert named(ours, WRONG, INVALID) == []
    assert len(named(ours, RIGHT)) > len(cases) / 2
