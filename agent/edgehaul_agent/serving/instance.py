"""A release loaded in a worker."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.worker.channel import Burst, Job, Load
from edgehaul_agent.worker.environment import environment_for
from edgehaul_agent.worker.process import Wanted, WorkerProcess, always
from edgehaul_agent.worker.spare import PROBED_WITHOUT_A_DEVICE, spare
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S, DEFAULT_RUN_TIMEOUT_S, Manifest
from edgehaul_core.measuring import Batch
from edgehaul_core.records import from_data, to_data
from edgehaul_core.reports import Capabilities, Description, DeviceSettings
from edgehaul_core.tensors import Array, Tensors

PROBE_TIMEOUT_S = 120.0
# A traced layer's time would otherwise be that of queueing its kernels.
_BLOCKING_LAUNCHES = {"CUDA_LAUNCH_BLOCKING": "1", "HIP_LAUNCH_BLOCKING": "1"}


@dataclass(frozen=True)
class Instance:
    """`folder` holds the release's files. Closing it unloads the model and resets the device."""

    manifest: Manifest
    folder: Path
    process: WorkerProcess
    description: Description
    builds_on_first_run: bool
    load_ns: int
    _resources: ExitStack

    def run(self, inputs: Tensors, wanted: Wanted = always, *, first: bool = False) -> tuple[dict[str, Array], int]:
        """The outputs, and the nanoseconds that the back end took.

        Some runtimes build or tune kernels during the `first` runs, which then get as long as a load.
        """
        options = self.manifest.options
        timeout_s = options.run_timeout_s or DEFAULT_RUN_TIMEOUT_S
        if first and (self.builds_on_first_run or "tuner" in options.demands):
            timeout_s = max(timeout_s, options.load_timeout_s or DEFAULT_LOAD_TIMEOUT_S)
        answer, outputs = self.process.call({}, inputs, doing="running the model", timeout_s=timeout_s, wanted=wanted)
        return outputs, answer["compute_ns"]

    def time(self, inputs: Tensors, burst: Burst, wanted: Wanted) -> Batch:
        timeout_s = 2 * (self.manifest.options.run_timeout_s or DEFAULT_RUN_TIMEOUT_S) + (burst.interval_ns or 0) / 1e9
        request = {"time": to_data(burst)}
        answer, _ = self.process.call(request, inputs, doing="timing the model", timeout_s=timeout_s + 1, wanted=wanted)
        return from_data(Batch, answer)

    def describe_again(self) -> Description:
        """With what the model has learnt since it was loaded, such as tuning results."""
        answer, _ = self.process.call({"describe": True}, {}, doing="describing the model", timeout_s=PROBE_TIMEOUT_S)
        return from_data(Description, answer)

    def close(self) -> None:
        self._resources.close()


def launch(
    blobs: Blobs, manifest: Manifest, settings: DeviceSettings, wanted: Wanted, *, traced: bool = False
) -> Instance:
    """Verify the release's files, and load it in a worker of its own. With `traced`, its runtime records each layer."""
    with ExitStack() as undo:
        with blobs.holding(manifest.files):
            blobs.require(manifest.files)
            folder = undo.enter_context(blobs.checked_out(manifest.files))
        trace_folder = tempfile.mkdtemp(dir=folder) if traced else None
        environment = {**environment_for(manifest.backend), **(_BLOCKING_LAUNCHES if traced else {})}
        waiting = None if traced else spare.take(manifest.backend)
        process = undo.enter_context(closing(waiting or WorkerProcess(manifest.name, environment)))
        process.attribute_to(manifest.name)
        digest = hashlib.sha256("".join(file.digest for file in manifest.model_files).encode()).hexdigest()
        load = Load(str(folder), manifest.model, str(blobs.runtime_cache), digest, manifest.stand_in, manifest.options)
        job = Job(manifest.backend, settings, replace(load, trace_folder=trace_folder))
        timeout_s = manifest.options.load_timeout_s or DEFAULT_LOAD_TIMEOUT_S
        answer, _ = process.call(to_data(job), {}, doing="loading the model", timeout_s=timeout_s, wanted=wanted)
        return Instance(
            manifest,
            folder,
            process,
            from_data(Description, answer["description"]),
            answer["builds"],
            answer["load_ns"],
            undo.pop_all(),
        )


@contextmanager
def closed_on_failure(instance: Instance) -> Iterator[Instance]:
    with ExitStack() as undo:
        undo.callback(instance.close)
        yield instance
        undo.pop_all()


def probe(backend: str, settings: DeviceSettings, wanted: Wanted) -> tuple[Capabilities, str]:
    """What the back end accepts, and its packed kernels, always as a new worker finds them."""
    spare.dismiss()
    with ExitStack() as undo:
        process = undo.enter_context(closing(WorkerProcess(None, environment_for(backend))))
        doing = f"importing and probing the {backend} runtime"
        answer, _ = process.call(
            to_data(Job(backend, settings)), {}, doing=doing, timeout_s=PROBE_TIMEOUT_S, wanted=wanted
        )
        if backend in PROBED_WITHOUT_A_DEVICE:
            undo.pop_all()
            spare.keep(backend, process)
    return from_data(Capabilities, answer["capabilities"]), answer["kernels"]
