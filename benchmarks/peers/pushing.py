"""What the host's process does, through the public API. Each call opens a connection of its own."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomlkit

import edgehaul
from edgehaul_core.files import sha256_of
from edgehaul_core.formats import external_paths
from peers.rounds import quantity

DEVICE, MODEL = "board", "model"
_SENDING, _LOADING = "asking what the device lacks", "loading and checking on the device"


@dataclass(frozen=True)
class Timing:
    """`transfer_s` is connecting, hashing and sending. `whole_s` is the whole push."""

    transfer_s: float
    whole_s: float
    weight_bytes: int


def whole_push(timings: Sequence[Timing]) -> str:
    return f"whole push {quantity(statistics.median(timing.whole_s for timing in timings), 's')}"


def push(model: Path, transport: str, compile: bool) -> Timing:
    """Raises unless the release passed its check on the device."""
    _choose(transport)
    began: dict[str, float] = {}

    def note(progress: edgehaul.Progress) -> None:
        began.setdefault(progress.step, time.perf_counter())

    start = time.perf_counter()
    with edgehaul.connect(DEVICE) as device:
        device.models()
        connect_s = time.perf_counter() - start
        result = device.push(model, name=MODEL, compile=compile, on_progress=note)
        whole_s = time.perf_counter() - start
    if result.check != "passed":
        raise RuntimeError(f"{model} was not checked: {result.check_reason}")
    # The push hashes the file early on, for its identity. The transfer needs that too, so it is charged for it.
    files = (model, *external_paths(model, edgehaul.inspect(model)).values())
    start = time.perf_counter()
    for file in files:
        sha256_of(file)
    hashing_s = time.perf_counter() - start
    return Timing(
        connect_s + hashing_s + began[_LOADING] - began[_SENDING], whole_s, edgehaul.inspect(model).weight_bytes
    )


def run(inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    with edgehaul.connect(DEVICE) as device:
        return dict(device.run(MODEL, inputs))


def remove() -> None:
    with edgehaul.connect(DEVICE) as device:
        device.remove(MODEL)


def _choose(transport: str) -> None:
    file = Path(os.environ["EDGEHAUL_DEVICES"], f"{DEVICE}.toml")
    file.write_text(tomlkit.dumps({**tomlkit.parse(file.read_text()), "transport": transport}))
