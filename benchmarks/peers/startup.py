"""How long `deploy` takes to start, beside an interpreter that imports only gRPC and Rich."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from peers.commands import Cost, cost_of, cpu_note, output_of
from peers.rounds import Row, interleave

ROUNDS = 21
BARE = "import grpc, rich.console"
TARGETS = {"--help": 1.5, "list": 2.0}


def measure() -> list[Row]:
    """Each command is a new process, timed from its start to its exit. `list` asks a local agent with one model."""
    deploy = str(Path(sys.executable).with_name("deploy"))
    commands = {BARE: [sys.executable, "-c", BARE], **{word: [deploy, word] for word in TARGETS}}
    with tempfile.TemporaryDirectory() as home:
        environment = {**os.environ, "EDGEHAUL_HOME": home, "EDGEHAUL_DEVICES": f"{home}/devices"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        run = partial(output_of, environment)
        try:
            run([deploy, "example", "vdsr", "-o", f"{home}/vdsr.onnx"])
            run([deploy, "push", f"{home}/vdsr.onnx", "--device", "local"])
            if "serving" not in run(commands["list"]):
                raise RuntimeError("`deploy list` does not show the model that was pushed")
            contenders = {name: partial(cost_of, environment, command) for name, command in commands.items()}
            interleave(contenders, 1)  # Fills the bytecode and page caches.
            costs = interleave(contenders, ROUNDS)
        finally:
            run([deploy, "agent", "uninstall", "--device", "local", "--yes"])
    return [_row(word, costs[word], costs[BARE]) for word in TARGETS]


def _row(word: str, ours: Sequence[Cost], theirs: Sequence[Cost]) -> Row:
    return Row.compared(
        f"`deploy {word}`" + (" on a running agent" if word == "list" else ""),
        f'`python -c "{BARE}"`',
        [cost.wall_ms for cost in ours],
        [cost.wall_ms for cost in theirs],
        unit="ms",
        at_most=TARGETS[word],
        note=cpu_note(ours, theirs),
    )
