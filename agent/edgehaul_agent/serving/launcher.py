"""Starts the workers of one agent."""

from __future__ import annotations

import hashlib
import tempfile
from contextlib import ExitStack, closing
from typing import Optional

from edgehaul_agent.serving.instance import PROBE_TIMEOUT_S, Instance
from edgehaul_agent.serving.lost_requests import LostRequests
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.worker.control import Load, WorkerRequest
from edgehaul_agent.worker.environment import environment_for
from edgehaul_agent.worker.process import WorkerProcess
from edgehaul_agent.worker.standby import StandbyWorker
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S, Manifest
from edgehaul_core.messages import Capabilities, Description, DeviceSettings
from edgehaul_core.padding import PaddedList
from edgehaul_core.serialization import from_data, to_data

# Without blocking launches, a trace would measure how long it takes to queue a layer's kernels, not to run them.
_BLOCKING_LAUNCHES = {"CUDA_LAUNCH_BLOCKING": "1", "HIP_LAUNCH_BLOCKING": "1"}


class Launcher:
    def __init__(self, blobs: Blobs) -> None:
        self.spare = StandbyWorker()
        self.lost_requests = LostRequests()
        self._blobs = blobs

    def launch(
        self,
        manifest: Manifest,
        settings: DeviceSettings,
        keep_going: KeepGoing,
        *,
        traced: bool = False,
        profile_name: Optional[str] = None,
    ) -> Instance:
        """Verify the release's files and load it in its own worker.

        With `traced`, the worker records each layer. With `profile_name`, the vendor's profiler writes to a new folder
        of that name in the instance's own.
        """
        blobs = self._blobs
        with ExitStack() as undo:
            with blobs.holding(manifest.files):
                blobs.require(manifest.files)
                folder = undo.enter_context(blobs.checked_out(manifest.files))
            trace_folder = tempfile.mkdtemp(dir=folder) if traced else None
            if profile_name:
                (folder / profile_name).mkdir()
            environment = {**environment_for(manifest.backend), **(_BLOCKING_LAUNCHES if traced else {})}
            waiting = None if traced else self.spare.take(manifest.backend)
            process = undo.enter_context(closing(waiting or WorkerProcess(manifest.name, environment)))
            process.attribute_to(manifest.name)
            digest = hashlib.sha256("".join(file.digest for file in manifest.model_files).encode()).hexdigest()
            cache = str(blobs.runtime_cache)
            load = Load(
                str(folder),
                manifest.model,
                cache,
                digest,
                manifest.stand_in,
                manifest.options,
                trace_folder,
                manifest.assumed_range,
                manifest.recipe,
                profile_name,
            )
            job = to_data(WorkerRequest(manifest.backend, settings, load))
            timeout_s = manifest.options.load_timeout_s or DEFAULT_LOAD_TIMEOUT_S
            answer, _ = process.call(job, {}, doing="loading the model", timeout_s=timeout_s, keep_going=keep_going)
            description = from_data(Description, answer["description"])
            padded = tuple(from_data(PaddedList, entry) for entry in answer["padded"])
            return Instance(
                manifest,
                folder,
                process,
                description,
                answer["builds"],
                answer["builds_per_shape"],
                answer["load_ns"],
                padded,
                answer["concurrency"],
                answer["copies"],
                answer["stateful"],
                undo.pop_all(),
            )

    def has_files_of(self, manifest: Manifest) -> bool:
        with self._blobs.holding(manifest.files):
            return not self._blobs.missing(manifest.files)

    def probe(self, backend: str, settings: DeviceSettings, keep_going: KeepGoing) -> tuple[Capabilities, str]:
        """Return the back end's capabilities and its packed kernel list. Every probe starts a new worker."""
        self.spare.dismiss()
        with ExitStack() as undo:
            process = undo.enter_context(closing(WorkerProcess(None, environment_for(backend))))
            job, doing = to_data(WorkerRequest(backend, settings)), f"importing and probing the {backend} runtime"
            answer, _ = process.call(job, {}, doing=doing, timeout_s=PROBE_TIMEOUT_S, keep_going=keep_going)
            if answer["may_load"]:
                undo.pop_all()
                self.spare.keep(backend, process)
        return from_data(Capabilities, answer["capabilities"]), answer["kernels"]
