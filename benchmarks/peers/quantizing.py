"""`deploy compile --quantize dynamic` of MiniLM, beside ONNX Runtime's own quantizer."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from peers.checking.models import exported
from peers.commands import Cost, cost_of, cpu_note
from peers.rounds import Row, interleave

ROUNDS = 5
TARGET = 8
PEER = "`quantize_dynamic`"
_PEER_PROGRAM = "import sys; from onnxruntime.quantization import quantize_dynamic; quantize_dynamic(*sys.argv[1:])"


def measure() -> list[Row]:
    """Each command is a new process with an empty compile cache, timed from its start to its exit."""
    model, passages = exported() / "minilm.onnx", exported() / "passages"
    ours: list[str | Path] = [Path(sys.executable).with_name("deploy"), "compile", model, "--quantize", "dynamic"]
    commands: dict[str, list[str | Path]] = {
        "generated samples": [*ours, "-o"],
        f"{len(list(passages.iterdir()))} passages of 128 tokens": [*ours, "--inputs", passages, "-o"],
        PEER: [sys.executable, "-c", _PEER_PROGRAM, model],
    }
    _cold(commands[PEER])  # Fills the page cache.
    costs = interleave({name: partial(_cold, command) for name, command in commands.items()}, ROUNDS)
    theirs = costs.pop(PEER)
    return [
        Row.compared(
            f"MiniLM (90 MB), checked on {samples}",
            PEER,
            [cost.wall_ms / 1000 for cost in own],
            [cost.wall_ms / 1000 for cost in theirs],
            unit="s",
            at_most=TARGET,
            note=cpu_note(own, theirs),
        )
        for samples, own in costs.items()
    ]


def _cold(command: Sequence[str | Path]) -> Cost:
    """The name of the output is added to `command`."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "EDGEHAUL_HOME": f"{folder}/home"}
        return cost_of(environment, [*map(str, command), f"{folder}/int8.onnx"])
