"""The rate of many callers with and without `--max-batch`, on a device of this machine.

    python benchmarks/batching.py MODEL --backend cuda --shape 1,3,48,192 --max-batch 1,16 --callers 1,32

The model has one float input. Each caller is a thread with inputs of its own, and every response is compared with
ONNX Runtime's on the CPU. Last, the model is replaced under load. The exit code is 1 if a request fails or is wrong.
"""

import argparse
import statistics
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import edgehaul
import edgehaul_client
from edgehaul.check import load_on_host

NAME = "edgehaul-batching"
SAMPLES_PER_CALLER = 2
TOLERANCE = 1e-4

Tensors = dict[str, np.ndarray]
Case = tuple[Tensors, Tensors]


@dataclass(frozen=True)
class Round:
    rate_per_s: float
    latencies_s: list[float]
    wrong: int
    versions: set[int]


def agree(outputs: Tensors, expected: Tensors) -> bool:
    return all(
        outputs[name].shape == array.shape and np.abs(outputs[name] - array).max() <= TOLERANCE * np.abs(array).max()
        for name, array in expected.items()
    )


def make_cases(model: Path, shape: list[int], count: int) -> list[Case]:
    """Inputs whose outputs all differ, so that a response to the wrong caller is noticed."""
    (spec,), reference = edgehaul.inspect(model).inputs, load_on_host(model, optimize=False)
    random, cases = np.random.default_rng(0), list[Case]()
    for _ in range(20 * count):
        inputs = {spec.name: (random.random(shape) ** random.uniform(0.2, 5)).astype(spec.dtype)}
        expected = reference.run(inputs)
        if not any(agree(expected, other) for _, other in cases):
            cases.append((inputs, expected))
        if len(cases) == count:
            return cases
    raise SystemExit(f"{model.name} gives too few different outputs to tell the callers apart")


def run_round(agent: edgehaul_client.Client, cases: list[Case], callers: int, meanwhile: Callable[[], object]) -> Round:
    stop = threading.Event()

    def call(caller: int) -> list[tuple[float, bool, int]]:
        own, results = cases[caller::callers], []
        while not stop.is_set():
            inputs, expected = own[len(results) % len(own)]
            began = time.perf_counter()
            outputs = agent.run(NAME, inputs)
            results.append((time.perf_counter() - began, agree(outputs, expected), outputs.version))
        return results

    began = time.perf_counter()
    with ThreadPoolExecutor(callers) as threads:
        running = threads.map(call, range(callers))
        try:
            meanwhile()
        finally:
            stop.set()
        latencies_s, right, versions = zip(*(result for results in running for result in results), strict=True)
    return Round(len(right) / (time.perf_counter() - began), list(latencies_s), right.count(False), set(versions))


def report(title: str, rounds: list[Round]) -> int:
    """Returns the number of wrong responses."""
    rates, wrong = [each.rate_per_s for each in rounds], sum(each.wrong for each in rounds)
    latencies_ms = 1e3 * np.concatenate([each.latencies_s for each in rounds])
    print(
        f"{title}: {statistics.median(rates):.0f} a second ({min(rates):.0f}-{max(rates):.0f}), "
        f"p50 {np.median(latencies_ms):.2f} ms, slowest {latencies_ms.max():.0f} ms, "
        f"{wrong} of {latencies_ms.size} wrong, versions {sorted(set().union(*(each.versions for each in rounds)))}",
        flush=True,
    )
    return wrong


def numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--device", default="local")
    parser.add_argument("--backend")
    parser.add_argument("--shape", type=numbers, required=True, help="the input of one request")
    parser.add_argument("--max-batch", type=numbers, default=[1, 16])
    parser.add_argument("--callers", type=numbers, default=[1, 32])
    parser.add_argument("--rounds", type=int, default=5, help="of one second each")
    options = parser.parse_args()
    cases, wrong = make_cases(options.model, options.shape, SAMPLES_PER_CALLER * max(options.callers)), 0
    with edgehaul.connect(options.device) as device, edgehaul_client.connect(device.status().agent.endpoint) as agent:

        def push(max_batch: int, samples: int = 4) -> None:
            began, inputs = time.perf_counter(), [inputs for inputs, _ in cases[:samples]]
            pushed = device.push(options.model, name=NAME, backend=options.backend, max_batch=max_batch, inputs=inputs)
            print(f"pushed in {time.perf_counter() - began:.0f} s: {pushed.provider}", *pushed.warnings, flush=True)

        def replace() -> None:
            push(options.max_batch[-1], samples=3)
            time.sleep(1)

        try:
            for max_batch in options.max_batch:
                push(max_batch)
                for callers in options.callers:
                    rounds = [run_round(agent, cases, callers, lambda: time.sleep(1)) for _ in range(options.rounds)]
                    wrong += report(f"--max-batch {max_batch}, {callers} callers", rounds)
            wrong += report("during a push", [run_round(agent, cases, max(options.callers), replace)])
        finally:
            if any(model.name == NAME for model in device.models()):
                device.remove(NAME)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
