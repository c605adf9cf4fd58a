"""Timing a run on a device with memory of its own."""

from __future__ import annotations

import time
from collections.abc import Callable

from edgehaul_core.tensors import Array


def run_in_steps(
    copy_in: Callable[[], None], compute: Callable[[], None], copy_out: Callable[[], dict[str, Array]]
) -> tuple[dict[str, Array], tuple[int, int]]:
    """The outputs, and the split for `SplitsTime`. Each step must return only when the device has finished it."""
    started_ns = time.monotonic_ns()
    copy_in()
    copied_ns = time.monotonic_ns()
    compute()
    compute_ns = time.monotonic_ns() - copied_ns
    outputs = copy_out()
    return outputs, (time.monotonic_ns() - started_ns - compute_ns, compute_ns)
