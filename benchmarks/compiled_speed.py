"""How much faster a model runs once compiled: `python benchmarks/compiled_speed.py MODEL [--target cpu]`.

Both files run under ONNX Runtime's default optimization on one thread. The rounds alternate between them and count
CPU time, so that other load on the machine weighs on neither.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import edgehaul
from edgehaul.samples import generated_samples
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from edgehaul_core.tensors import Tensors

RUNS_PER_ROUND = 5


def load(model: Path) -> OrtSession:
    options = session_options()
    options.intra_op_num_threads = 1
    return OrtSession(model, options)


def cpu_ms(session: OrtSession, sample: Tensors) -> float:
    start = time.process_time()
    for _ in range(RUNS_PER_ROUND):
        session.run(sample)
    return (time.process_time() - start) * 1000 / RUNS_PER_ROUND


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--target", default=(), help="as for deploy compile")
    parser.add_argument("--rounds", type=int, default=21)
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2")

    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "compiled.onnx")
        report = edgehaul.compile(arguments.model, output, edgehaul.CompileOptions(targets=arguments.target))
        sessions = load(arguments.model), load(output)
        sample = next(generated_samples(sessions[1].inputs))
        # The first round allocates the runtime's buffers, and is dropped.
        rounds = [[cpu_ms(session, sample) for session in sessions] for _ in range(arguments.rounds + 1)][1:]

    source_ms, compiled_ms = map(statistics.median, zip(*rounds, strict=True))
    low, median, high = statistics.quantiles(before / after for before, after in rounds)
    print(f"source    {report.nodes_before:5} nodes {source_ms:9.2f} ms")
    print(f"compiled  {report.nodes_after:5} nodes {compiled_ms:9.2f} ms")
    print(f"speed-up  {median:.2f} (quartiles {low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
