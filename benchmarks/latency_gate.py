"""How often an unchanged model passes the latency gate: `python benchmarks/latency_gate.py MODEL [--trials N]`.

A local agent times one release against itself, in new workers for each trial, while a process spins on every core.
The exit code is 1 if fewer than 19 in 20 pass.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import edgehaul
from edgehaul.common.progress import silent
from edgehaul.device import connector_for
from edgehaul.fleet.rollouts.gates import measure
from edgehaul.release.device_context import DeviceContext
from edgehaul_core.measurement import MeasuredModel

REQUIRED = 19 / 20


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--max-slowdown", type=float, default=10.0)
    parser.add_argument("--spinners", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    with ExitStack() as undo:
        os.environ["EDGEHAUL_HOME"] = undo.enter_context(tempfile.TemporaryDirectory())
        device = undo.enter_context(edgehaul.connect("local"))
        undo.callback(device.stop_agent)
        release = device.history(device.push(arguments.model).model).active
        subject = MeasuredModel(release.manifest, release.settings)
        for _ in range(arguments.spinners):
            undo.callback(undo.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill)
        ratios, loads = [], []
        for _ in range(arguments.trials):
            latency = measure(DeviceContext.of(connector_for(device)), subject, subject, arguments.max_slowdown, silent)
            ratios.append(latency.ratio)
            loads.append(os.getloadavg()[0])
            print(f"{latency}, {latency.rounds} rounds, load {loads[-1]:.1f}", flush=True)
    passed = sum(ratio <= 1 + arguments.max_slowdown / 100 for ratio in ratios)
    print(f"{passed} of {len(ratios)} passed; ratios from {min(ratios):.3f} to {max(ratios):.3f}")
    print(f"median load {statistics.median(loads):.1f} on {os.cpu_count()} cores")
    return int(passed < REQUIRED * len(ratios))


if __name__ == "__main__":
    sys.exit(main())
