"""Comparing one answer as a whole, with no bounds of the check's."""

from edgehaul_core.comparison.judge import Judge


def compare(outputs, expected, tolerance):
    return Judge(tolerance).add(outputs, expected)
