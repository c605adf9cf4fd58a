"""A model's way onto a device and off it again."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from edgehaul_agent.backends.protocol import Backend, LoadedModel, LoadInputs, Run
from edgehaul_agent.worker.control import Load
from edgehaul_core.formats import ModelHeader, read_header
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities, Description, DeviceSettings
from edgehaul_core.preflight import require_honoured, require_runnable
from edgehaul_core.tensors import Array, Tensors

log = logging.getLogger(__name__)


@dataclass
class Loaded:
    """`concurrency` requests may compute at once. If the runtime is not thread-safe, each has one of `copies`.

    With `crowded_at`, the second of two copies is the one for that many requests at once.
    """

    copies: list[LoadedModel]
    concurrency: int
    crowded_at: Optional[int]
    header: ModelHeader
    capabilities: Capabilities
    load_ns: int
    _load: Callable[[], LoadedModel]
    _unload: ExitStack

    @property
    def model(self) -> LoadedModel:
        return self.copies[0]

    def lanes(self, around: Callable[[Run], Run]) -> list[Run]:
        """What each of the requests that compute at once calls. `around` adds the work before and after the model."""
        runs = [around(copy.run) for copy in self.copies]
        if self.crowded_at is None:
            return [runs[lane % len(runs)] for lane in range(self.concurrency)]
        (usual, crowded), crowded_at, running = runs, self.crowded_at, list[None]()

        def run(inputs: Tensors) -> dict[str, Array]:
            running.append(None)  # Unlike +=, this is atomic.
            try:
                return (usual if len(running) < crowded_at else crowded)(inputs)
            finally:
                running.pop()

        return [run] * self.concurrency

    def forget_runs(self) -> None:
        """Put a model that keeps state back into its initial one. Loading it again is what every runtime honours."""
        if self.header.keeps_state():
            self._unload.close()
            self.copies = [self._load()]

    def describe(self) -> Description:
        signature = self.model.describe()
        return Description(
            format=self.header.format,
            name=self.header.name,
            inputs=signature.inputs,
            outputs=signature.outputs,
            backend=self.capabilities.backend,
            provider=signature.provider,
            simulated=self.capabilities.simulated,
            note=signature.note,
            runnable=signature.runnable,
            cpu_node_share=signature.cpu_node_share,
            tuning=signature.tuning,
            other_inputs=tuple(spec for specs in signature.other_inputs for spec in specs) or None,
            **self.header.description_fields(),
        )


@contextmanager
def loaded(backend: Backend, settings: DeviceSettings, load: Load) -> Iterator[Loaded]:
    """Set the device, parse the header and load. The device is reset on every way out."""

    def place(name: Optional[str]) -> Optional[Path]:
        return Path(load.folder, name) if name else None

    capabilities, path = backend.probe(settings), Path(load.folder, load.model)
    require_honoured(load.options, capabilities)
    with ExitStack() as undo:
        device = backend.set_device(settings)
        undo.callback(log.info, "reset device %d", settings.device_index)
        undo.callback(device.reset)
        log.info("set device %d of %s", settings.device_index, capabilities.backend)
        header = read_header(path)
        header.require_side_files(path)
        require_runnable(header, capabilities)
        files = LoadInputs(
            path,
            header,
            Path(load.cache),
            load.digest,
            stand_in=place(load.stand_in),
            tuner_file=place(load.options.tuner_file),
            trace_folder=place(load.trace_folder),
            profile_folder=place(load.profile_folder),
            pictures=load.recipe.pictures if load.recipe else None,
        )
        unload = undo.enter_context(ExitStack())

        def load_model(options: RunOptions = load.options) -> LoadedModel:
            model = device.load(files, options)
            unload.callback(model.unload)
            return model

        started_ns = time.monotonic_ns()
        model = load_model()
        load_ns, signature = time.monotonic_ns() - started_ns, model.describe()
        concurrency = 1 if header.keeps_state() else load.options.concurrency or signature.concurrency
        copies = [model, *(load_model() for _ in range(0 if signature.thread_safe else concurrency - 1))]
        crowded_at = signature.crowded_at if concurrency >= (signature.crowded_at or 0) else None
        if crowded_at:
            copies.append(load_model(replace(load.options, threads=1)))
        yield Loaded(copies, concurrency, crowded_at, header, capabilities, load_ns, load_model, unload)
