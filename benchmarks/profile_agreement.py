"""Whether a profile's p50 is that of a plain loop: `python benchmarks/profile_agreement.py MODEL [--rounds N]`.

Both run the same file on the same inputs, on one thread of this machine, and take turns. The loop uses ONNX Runtime
directly. The exit code is 1 if the medians of their rounds differ by more than 10%.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import edgehaul
from edgehaul.performance.profiling.options import ProfileOptions
from edgehaul.samples import generated_samples
from edgehaul.state.home import Home
from edgehaul_agent import control
from edgehaul_core.tensors import Tensors

ROUND_S = 1.0
ALLOWED = 0.1


def plain_p50_ms(model: Path, sample: Tensors) -> float:
    import onnxruntime  # After edgehaul, which switches its telemetry off.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for _ in range(ProfileOptions.warm_up_runs):
        session.run(None, sample)
    times_s, end = [], time.perf_counter() + ROUND_S
    while (start := time.perf_counter()) < end:
        session.run(None, sample)
        times_s.append(time.perf_counter() - start)
    return statistics.median(times_s) * 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    sample = next(generated_samples(edgehaul.inspect(arguments.model).inputs))
    options = ProfileOptions(inputs=sample, duration_s=ROUND_S, threads=[1], layers=False)
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"EDGEHAUL_HOME": folder, "EDGEHAUL_DEVICES": folder}
        try:
            with edgehaul.connect("local") as device:
                device.push(arguments.model, name="model", inputs=sample, compile=False)
                for _ in range(arguments.rounds):
                    profiled = device.profile("model", options).latency_ms.p50
                    rounds.append((profiled, plain := plain_p50_ms(arguments.model, sample)))
                    print(f"profile {profiled:9.4f} ms   loop {plain:9.4f} ms   load {os.getloadavg()[0]:.1f}")
        finally:
            control.stop(Home.from_environment().store_of("local"))

    profiled, plain = map(statistics.median, zip(*rounds, strict=True))
    print(f"median  {profiled:9.4f} ms   loop {plain:9.4f} ms   ratio {profiled / plain:.3f}, {os.cpu_count()} cores")
    sys.exit(abs(profiled / plain - 1) > ALLOWED)


if __name__ == "__main__":
    main()
