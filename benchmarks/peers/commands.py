"""Timing a command in a new process, from its start to its exit."""

from __future__ import annotations

import resource
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

TIMEOUT_S = 120


class Cost(NamedTuple):
    wall_ms: float
    cpu_ms: float


def output_of(environment: Mapping[str, str], command: Sequence[str]) -> str:
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True, timeout=TIMEOUT_S
    ).stdout


def cost_of(environment: Mapping[str, str], command: Sequence[str]) -> Cost:
    cpu_s, started = _cpu_of_children_s(), time.perf_counter()
    output_of(environment, command)
    return Cost(1000 * (time.perf_counter() - started), 1000 * (_cpu_of_children_s() - cpu_s))


def cpu_note(ours: Sequence[Cost], theirs: Sequence[Cost]) -> str:
    ratio = statistics.median(mine.cpu_ms / other.cpu_ms for mine, other in zip(ours, theirs, strict=True))
    return f"{ratio:.2f} of the CPU time"


def _cpu_of_children_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
