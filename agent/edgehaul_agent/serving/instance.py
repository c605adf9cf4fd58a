"""A release loaded in a worker."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgehaul_agent.worker.control import Burst
from edgehaul_agent.worker.process import WorkerProcess
from edgehaul_core.cancellation import KeepGoing, always
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S, DEFAULT_RUN_TIMEOUT_S, Manifest
from edgehaul_core.measurement import Batch
from edgehaul_core.messages import Description
from edgehaul_core.padding import PaddedList
from edgehaul_core.serialization import from_data, to_data
from edgehaul_core.tensors import Array, Tensors

PROBE_TIMEOUT_S = 120.0


@dataclass(frozen=True)
class Instance:
    """A loaded release, whose files are in `folder`. Closing it unloads the model and resets the device.

    `concurrency` requests can compute at once, on that many `copies` of the model or on one.
    """

    manifest: Manifest
    folder: Path
    process: WorkerProcess
    description: Description
    builds_on_first_run: bool
    builds_per_shape: bool
    load_ns: int
    padded: tuple[PaddedList, ...]
    concurrency: int
    copies: int
    keeps_state: bool
    _resources: ExitStack

    def run(
        self,
        inputs: Tensors,
        keep_going: KeepGoing = always,
        *,
        first: bool = False,
        copy: int = 0,
        any_values: bool = False,
    ) -> tuple[dict[str, Array], int]:
        """Return the outputs, and the nanoseconds that the back end took.

        Some runtimes build or tune kernels during their first runs. With `first`, those get the load time-out.
        With `any_values`, inputs outside the range that calibration assumed are not refused.
        """
        options = self.manifest.options
        timeout_s = options.run_timeout_s or DEFAULT_RUN_TIMEOUT_S
        if first and (self.builds_on_first_run or "tuner" in options.demands):
            timeout_s = max(timeout_s, options.load_timeout_s or DEFAULT_LOAD_TIMEOUT_S)
        answer, outputs = self.process.call(
            {"copy": copy, "any_values": any_values},
            inputs,
            doing="running the model",
            timeout_s=timeout_s,
            keep_going=keep_going,
        )
        return outputs, answer["compute_ns"]

    def preprocess(self, request: Tensors, keep_going: KeepGoing) -> Array:
        """Return the model's input for a request that holds a picture."""
        doing, timeout_s = "decoding a picture", PROBE_TIMEOUT_S
        _, outputs = self.process.call(
            {"preprocess": True}, request, doing=doing, timeout_s=timeout_s, keep_going=keep_going
        )
        return outputs["tensor"]

    def time(self, inputs: Tensors, burst: Burst, keep_going: KeepGoing) -> Batch:
        timeout_s = 2 * (self.manifest.options.run_timeout_s or DEFAULT_RUN_TIMEOUT_S) + (burst.interval_ns or 0) / 1e9
        request = {"time": to_data(burst)}
        answer, _ = self.process.call(
            request, inputs, doing="timing the model", timeout_s=timeout_s + 1, keep_going=keep_going
        )
        return from_data(Batch, answer)

    def forget_runs(self, keep_going: KeepGoing) -> None:
        """Reset the model to the state that it had right after loading."""
        timeout_s = self.manifest.options.load_timeout_s or DEFAULT_LOAD_TIMEOUT_S
        self.process.call({"forget": True}, {}, doing="resetting the model", timeout_s=timeout_s, keep_going=keep_going)

    def describe_again(self) -> Description:
        """Return a new description, which includes what has changed since loading, such as tuning results."""
        answer, _ = self.process.call({"describe": True}, {}, doing="describing the model", timeout_s=PROBE_TIMEOUT_S)
        return from_data(Description, answer)

    def start_serving(self, batch_sizes: Sequence[int], shared: Sequence[int]) -> None:
        """From now on the worker takes only channels. `shared` are descriptors: statistics, activity and tap."""
        self.process.call(
            {"serve": list(batch_sizes)}, {}, doing="starting to serve", timeout_s=PROBE_TIMEOUT_S, descriptors=shared
        )

    def close(self) -> None:
        self._resources.close()


@contextmanager
def closed_on_failure(instance: Instance) -> Iterator[Instance]:
    with ExitStack() as undo:
        undo.callback(instance.close)
        yield instance
        undo.pop_all()
