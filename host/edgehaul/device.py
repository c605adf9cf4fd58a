"""The Python API's handle on one device."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from numpy.typing import ArrayLike

from edgehaul.compiling import CompileOptions
from edgehaul.deploying.options import PushOptions, StrPath
from edgehaul.deploying.progress import OnProgress, silent
from edgehaul.deploying.push import Deployment, inspect_on, push
from edgehaul.deploying.shipment import Shipment
from edgehaul.home import Home
from edgehaul.inventory import DeviceConfig, Inventory
from edgehaul.names import backend_named
from edgehaul.reaching import local
from edgehaul.reaching.client import AgentClient, Outputs
from edgehaul.reaching.link import Link, open_link
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples, fit_inputs, read_samples
from edgehaul_core.errors import InvalidInputError, UnreachableError, UsageError
from edgehaul_core.manifest import RunOptions, require_model_name
from edgehaul_core.reports import UNREACHABLE, Description, History, LogLine, ModelStatus
from edgehaul_core.tensors import TensorSpec

_MAX_NUMBER = 2**32 - 1


@dataclass(frozen=True)
class AgentStatus:
    """`endpoint` is a gRPC target that works from this host, or None behind SSH."""

    pid: int
    version: str
    endpoint: str | None
    hostname: str
    machine: str
    python: str


@dataclass(frozen=True)
class DeviceStatus:
    """`state` is healthy, degraded or unreachable. What could not be read is None."""

    state: str
    reasons: tuple[str, ...]
    agent: AgentStatus | None = None
    models: tuple[ModelStatus, ...] = ()
    disk_free_bytes: int | None = None
    memory_available_bytes: int | None = None


def connect(name: str, *, start: bool = True) -> Device:
    """The device of that name in the inventory. With `start`, an agent on this machine starts on first use."""
    home = Home.from_environment()
    return Device(Inventory(home.devices).get(name), home, start=start)


class Device:
    """A context manager that threads may share. It connects on first use, and again after a failure.

    Every method raises a subclass of EdgehaulError for an expected failure.
    """

    def __init__(self, config: DeviceConfig, home: Home, *, start: bool = True) -> None:
        self.name = config.name
        self._config = config
        self._home = home
        self._start = start
        self._lock = threading.RLock()
        self._resources = ExitStack()
        self._open_link: Link | None = None
        self._known_inputs: dict[str, tuple[TensorSpec, ...]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the connection, which cancels calls in progress. The agent goes on serving."""
        with self._lock:
            self._open_link = None
            self._resources.close()

    def push(
        self,
        model: StrPath,
        *,
        name: str | None = None,
        backend: str | None = None,
        inputs: Samples | None = None,
        expected: Samples | None = None,
        source: StrPath | None = None,
        tolerance: float | None = None,
        images: ImageOptions = PLAIN_IMAGES,
        compile: bool | CompileOptions = True,
        check: bool = True,
        run_timeout_s: float | None = None,
        load_timeout_s: float | None = None,
        on_progress: OnProgress = silent,
    ) -> Deployment:
        """Make `model` serve under `name` (its file's stem), or raise with the old release still serving.

        The device runs `inputs` (generated samples), and its outputs must match `expected` (those of `source`,
        or of the model itself, on this host) within the relative `tolerance` (that of the model's precision).
        The defaults are in brackets. `check=False` skips that, and may replace a release that was checked.
        """
        compiling = CompileOptions() if compile is True else compile or None
        run = RunOptions(run_timeout_s, load_timeout_s)
        options = PushOptions(name, backend, inputs, expected, source, tolerance, images, compiling, check, run)
        with Shipment(model, options) as shipment:
            return self._deliver(shipment, on_progress)

    def run(
        self, name: str, inputs: Mapping[str, ArrayLike] | StrPath, *, images: ImageOptions = PLAIN_IMAGES
    ) -> Outputs:
        """Infer on arrays by input name, or on one sample file. Values are cast where no meaning is lost."""
        if not isinstance(inputs, Mapping):
            first, *more = read_samples(inputs, self.describe(name).inputs, images)
            if more:
                raise InvalidInputError(f"{inputs} holds {len(more) + 1} samples", hint="Run them one at a time.")
            return self._client.infer(name, first)
        remembered = self._known_inputs.get(name)
        try:
            return self._client.infer(name, fit_inputs(inputs, remembered or self.describe(name).inputs))
        except InvalidInputError:
            # Another push may have changed the model's inputs since they were last read.
            if not remembered or self.describe(name).inputs == remembered:
                raise
        return self._client.infer(name, fit_inputs(inputs, self._known_inputs[name]))

    def inspect(self, model: StrPath, *, backend: str | None = None) -> Description:
        """Set the device, load `model`, describe it and reset, in a worker of its own. Nothing is kept."""
        return inspect_on(self._client, Path(model), self._backend(backend), self._config.settings)

    def models(self) -> list[ModelStatus]:
        return self._client.models()

    def describe(self, name: str) -> Description:
        """The active release's descriptors, as the device's runtime reported them."""
        description = self.history(name).active.description
        self._known_inputs[name] = description.inputs
        return description

    def history(self, name: str) -> History:
        return self._client_for(name).history(name)

    def rollback(self, name: str, *, to: int | None = None) -> Deployment:
        """Check and serve version `to`, or the release that served before. Repeated, it goes further back."""
        if to is not None and not 0 < to <= _MAX_NUMBER:
            raise UsageError(f"{to} is not a version", hint="Versions count from 1.")
        return Deployment.of(self._client_for(name).rollback(name, to))

    def load(self, name: str) -> ModelStatus:
        return self._client_for(name).load(name)

    def unload(self, name: str) -> ModelStatus:
        """Free the model's memory. It keeps its releases, and stays unloaded across restarts."""
        return self._client_for(name).unload(name)

    def remove(self, name: str) -> None:
        """Delete the model and all its releases from the device."""
        self._client_for(name).remove(name)

    def reset(self) -> list[ModelStatus]:
        """End every worker, which resets the device, and load the active releases again."""
        return self._client.reset()

    def logs(self, name: str | None = None, *, lines: int = 100) -> list[LogLine]:
        """The newest lines of the agent's log, or those about one model."""
        client = self._client if name is None else self._client_for(name)
        return client.log(min(max(lines, 0), _MAX_NUMBER), name)

    def status(self) -> DeviceStatus:
        """An agent that does not answer is a state, not an error."""
        try:
            link = self._link()
            info, health = link.client.hello(), link.client.health()
        except UnreachableError as error:
            return DeviceStatus(UNREACHABLE, (str(error),))
        agent = AgentStatus(info.pid, info.version, link.endpoint, info.hostname, info.machine, info.python)
        return DeviceStatus(
            health.state,
            health.reasons,
            agent,
            health.models,
            health.disk_free_bytes,
            health.memory_available_bytes,
        )

    def stop_agent(self) -> int | None:
        """End the agent and its workers, and return its pid; None if it was not running. Models stay stored."""
        self.close()
        return local.stop(self._home.store_of(self.name))

    def _deliver(self, shipment: Shipment, on_progress: OnProgress) -> Deployment:
        backend = self._backend(shipment.options.backend)
        return push(self._client, shipment, backend, self._config.settings, on_progress)

    def _backend(self, chosen: str | None) -> str:
        return self._config.backend if chosen is None else backend_named(chosen)

    def _client_for(self, model: str) -> AgentClient:
        require_model_name(model)
        return self._client

    @property
    def _client(self) -> AgentClient:
        return self._link().client

    def _link(self) -> Link:
        with self._lock:
            if self._open_link is None or self._open_link.client.broken:
                self.close()
                self._open_link = self._resources.enter_context(open_link(self._config, self._home, start=self._start))
            return self._open_link
