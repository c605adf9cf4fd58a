"""How long `deploy` takes to start, beside an interpreter that imports only gRPC and Rich."""

from __future__ import annotations

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from peers.rounds import Row, interleave

ROUNDS = 21
TIMEOUT_S = 120
BARE = "import grpc, rich.console"
TARGETS = {"--help": 1.5, "list": 2.0}


class Cost(NamedTuple):
    wall_ms: float
    cpu_ms: float


def measure() -> list[Row]:
    """Each command is a new process, timed from its start to its exit. `list` asks a local agent with one model."""
    deploy = str(Path(sys.executable).with_name("deploy"))
    commands = {BARE: [sys.executable, "-c", BARE], **{word: [deploy, word] for word in TARGETS}}
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "EDGEHAUL_HOME": home, "EDGEHAUL_DEVICES": f"{home}/devices"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        run = partial(_run, environment)
        try:
            run([deploy, "example", "vdsr", "-o", f"{home}/vdsr.onnx"])
            run([deploy, "push", f"{home}/vdsr.onnx", "--device", "local"])
            if "serving" not in run(commands["list"]):
                raise RuntimeError("`deploy list` does not show the model that was pushed")
            contenders = {name: partial(_cost, environment, command) for name, command in commands.items()}
            interleave(contenders, 1)  # Fills the bytecode and page caches.
            costs = interleave(contenders, ROUNDS)
        finally:
            run([deploy, "agent", "uninstall", "--device", "local", "--yes"])
    return [_row(word, costs[word], costs[BARE]) for word in TARGETS]


def _run(environment: Mapping[str, str], command: Sequence[str]) -> str:
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True, timeout=TIMEOUT_S
    ).stdout


def _cost(environment: Mapping[str, str], command: Sequence[str]) -> Cost:
    cpu_s, started = _cpu_of_children_s(), time.perf_counter()
    _run(environment, command)
    return Cost(1000 * (time.perf_counter() - started), 1000 * (_cpu_of_children_s() - cpu_s))


def _cpu_of_children_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _row(word: str, ours: Sequence[Cost], theirs: Sequence[Cost]) -> Row:
    cpu_ratio = statistics.median(mine.cpu_ms / other.cpu_ms for mine, other in zip(ours, theirs, strict=True))
    return Row.compared(
        f"`deploy {word}`" + (" on a running agent" if word == "list" else ""),
        f'`python -c "{BARE}"`',
        [cost.wall_ms for cost in ours],
        [cost.wall_ms for cost in theirs],
        unit="ms",
        at_most=TARGETS[word],
        note=f"{cpu_ratio:.2f} of the CPU time",
    )
