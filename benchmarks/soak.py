"""Whether an agent stays flat: `python benchmarks/soak.py [--inferences N] [--swaps N]`.

Clients infer on a local agent while pushes and rollbacks swap the model under them. The first quarter of the run
warms the agent up. The exit code is 1 if its memory, descriptors or threads grew from the second quarter to the last.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import psutil

import edgehaul

CLIENTS = 2
WIDTH = 256
ALLOWED_GROWTH = {"resident MB": 2.0, "descriptors": 0, "threads": 2, "gRPC threads": 16}
"""2 MB is 40 bytes for each inference between the two quarters. gRPC's own pool swells and shrinks with the load."""
X = np.ones((1, WIDTH), np.float32)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inferences", type=int, default=100_000)
    parser.add_argument("--swaps", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.swaps < 4:
        parser.error("--swaps must be at least 4")
    each, samples, started_s = -(-arguments.inferences // (arguments.swaps * CLIENTS)), [], time.monotonic()
    with ExitStack() as undo:
        os.environ["EDGEHAUL_HOME"] = home = undo.enter_context(tempfile.TemporaryDirectory())
        device = undo.enter_context(edgehaul.connect("local"))
        undo.callback(device.stop_agent)
        pool = undo.enter_context(ThreadPoolExecutor(CLIENTS))
        device.push(model(Path(home), 1))
        agent = psutil.Process(device.status().agent.pid)
        print(f"{'seconds':>13}{'inferences':>13}{'swaps':>13}", *(f"{name:>13}" for name in ALLOWED_GROWTH), sep="")
        for swap in range(1, arguments.swaps + 1):
            clients = [pool.submit(infer, device, each) for _ in range(CLIENTS)]
            if swap % 4:
                device.push(model(Path(home), device.history("net").releases[-1].version + 1))
            else:
                device.rollback("net")
            for client in clients:
                client.result()
            samples.append((agent.memory_info().rss / 1e6, agent.num_fds(), *threads(agent)))
            device.status()  # After the sample, as it starts short-lived threads for the sensors.
            if swap % max(arguments.swaps // 10, 1) == 0:
                row = (round(time.monotonic() - started_s), swap * each * CLIENTS, swap, *samples[-1])
                print(*(f"{round(value, 1):13}" for value in row), sep="", flush=True)
    return 0 if is_flat(samples) else 1


def model(folder: Path, version: int) -> Path:
    """Each output is the version that the device will give it."""
    graph = f"g (float[1, {WIDTH}] x) => (float[1, {WIDTH}] y) {{ y = MatMul(x, w) }}"
    made = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(WIDTH, dtype=np.float32) * version, "w"))
    onnx.save(made, folder / "net.onnx")
    return folder / "net.onnx"


def infer(device: edgehaul.Device, count: int) -> None:
    for _ in range(count):
        outputs = device.run("net", {"x": X})
        if outputs["y"][0, 0] != outputs.version:
            raise SystemExit(f"version {outputs.version} answered {outputs['y'][0, 0]}")


def threads(agent: psutil.Process) -> tuple[int, int]:
    """The agent's own, and those of gRPC's event engine."""
    names = []
    for name in Path(f"/proc/{agent.pid}/task").glob("*/comm"):
        with suppress(OSError):
            names.append(name.read_text().strip())
    return len(names) - names.count("event_engine"), names.count("event_engine")


def is_flat(samples: list[tuple[float, int, int, int]]) -> bool:
    quarter, flat = len(samples) // 4, True
    for (name, allowed), series in zip(ALLOWED_GROWTH.items(), zip(*samples, strict=True), strict=True):
        early, late = statistics.median(series[quarter : 2 * quarter]), statistics.median(series[-quarter:])
        print(f"{name}: {early:.1f} -> {late:.1f}, {'flat' if late - early <= allowed else 'GROWING'}")
        flat &= late - early <= allowed
    return flat


if __name__ == "__main__":
    sys.exit(main())
