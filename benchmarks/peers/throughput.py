"""Real models through `edgehaul_client`, beside ONNX Runtime in the caller's own process. Both have default options."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

import edgehaul
import edgehaul_client
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_agent import control
from peers import models
from peers.checking.models import DATA
from peers.rounds import Row, interleave

ROUNDS = 15
TURN_S = 0.5
SETTLE_S = 0.1
"""ONNX Runtime's threads spin for a while after a run, and would take time from the next contender."""
TARGET = 0.9


def measure() -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder), Path(folder, "devices"))
        try:
            with edgehaul.Device(Inventory(home.devices).get("local"), home) as device:
                return [row for work in _works() for row in _rates(device, Path(folder), *work)]
        finally:
            control.stop(home.store_of("local"))


def _works() -> Iterator[tuple[str, Path, dict[str, np.ndarray], float | None]]:
    rng = np.random.default_rng(0)

    def floats(*shape: int) -> np.ndarray:
        return rng.random(shape, np.float32)

    ids = rng.integers(1000, 30000, (1, 64))
    text = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    yield "UltraFace", DATA / "onnx/ultraface_rfb320.onnx", {"input": floats(1, 3, 240, 320)}, TARGET
    yield "FastestDet", DATA / "onnx/fastestdet.onnx", {"input.1": floats(1, 3, 352, 352)}, TARGET
    yield "MiniLM, 64 tokens", models.published("minilm"), text, TARGET
    yield "YuNet, 640 x 480", DATA / "onnx/yunet_n_dynamic.onnx", {"input": 255 * floats(1, 3, 480, 640)}, None
    yield "PP-OCR's classifier", DATA / "onnx/ppocr_cls.onnx", {"x": floats(1, 3, 48, 192)}, None
    yield "DTLN", DATA / "onnx/dtln_1.onnx", {"input_2": floats(1, 1, 257), "input_3": floats(1, 2, 128, 2)}, None


def _rates(
    device: edgehaul.Device, folder: Path, title: str, source: Path, inputs: dict[str, np.ndarray], target: float | None
) -> Iterator[Row]:
    """Both run the compiled file, so the compiler's gain is not counted."""
    edgehaul.compile(source, path := folder / "model.onnx", device=device)
    device.push(path, compile=False)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    with edgehaul_client.connect(device.status().agent.endpoint) as agent:
        calls = {"ours": partial(agent.run, "model", inputs), "theirs": partial(session.run, None, inputs)}
        for ours, theirs in zip(calls["ours"]().values(), calls["theirs"](), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
        yield from compared_rates(title, calls, target)
    device.remove("model")


def compared_rates(
    title: str,
    calls: dict[str, Callable[[], object]],
    target: float | None,
    beside: str = "in-process",
    rounds: int = ROUNDS,
) -> Iterator[Row]:
    """`calls` has "ours" and "theirs"."""
    for callers, words in ((1, "one caller"), (4, "four callers")):
        with ThreadPoolExecutor(callers) as pool:
            turns = {label: partial(_rate, pool, callers, call) for label, call in calls.items()}
            interleave(turns, 1)
            rates = interleave(turns, rounds)
        yield Row.compared(
            f"{title}, {words}", beside, rates["ours"], rates["theirs"], unit="a second", at_least=target
        )


def _rate(pool: ThreadPoolExecutor, callers: int, call: Callable[[], object]) -> float:
    time.sleep(SETTLE_S)
    started = time.perf_counter()

    def repeat(_: int) -> int:
        count = 0
        while time.perf_counter() < started + TURN_S:
            call()
            count += 1
        return count

    return sum(pool.map(repeat, range(callers))) / (time.perf_counter() - started)
