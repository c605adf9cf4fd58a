"""The Python API's handle on one device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, Unpack

from edgehaul import samples
from edgehaul.client.agent import AgentClient, Outputs
from edgehaul.client.connection import Connector
from edgehaul.client.port_forward import forwarding, forwarding_http
from edgehaul.client.prompts import Prompts
from edgehaul.client.status import DeviceStatus, read_status
from edgehaul.common.choices import backend_named
from edgehaul.common.paths import StrPath, optional_path
from edgehaul.common.progress import OnProgress, silent
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul.state.home import Home
from edgehaul.state.inventory import DeviceConfig, Inventory
from edgehaul_core.errors import EdgehaulError, InvalidInputError, UsageError, error_from_data
from edgehaul_core.manifest import require_model_name
from edgehaul_core.messages import Description, Following, History, LogLine, ModelStatus, Release
from edgehaul_core.vision.recipe import images_under

# A method imports the job that it starts, so that managing a device loads neither the compiler nor NumPy.
if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from edgehaul.compiler import CompileOptions
    from edgehaul.deploy.kernels.report import KernelReport
    from edgehaul.doctor import Diagnosis
    from edgehaul.install.installer import Installed
    from edgehaul.performance.accuracy.evaluate import Evaluation
    from edgehaul.performance.profiling.divergence import Divergence
    from edgehaul.performance.profiling.options import ProfileOptions
    from edgehaul.performance.profiling.session import Session
    from edgehaul.performance.tuning.report import Tuning
    from edgehaul.release.device_context import DeviceContext
    from edgehaul.release.keyword_types import PushKeywords, TaskKeywords
    from edgehaul.release.tune_options import TuneOptions
    from edgehaul.samples.coerce import InputFitter
    from edgehaul_client import Predictions

_MAX_NUMBER = 2**32 - 1


def connect(name: str, *, start: bool = True, prompts: Prompts | None = None) -> Device:
    """The device of that name in the inventory.

    With `start`, an agent that is not running is started. `prompts` answers SSH's questions; by default an
    unknown host key is refused, and no password is tried.
    """
    home = Home.from_environment()
    return Device(Inventory(home.devices).get(name), home, start=start, prompts=prompts)


def connector_for(device: Device) -> Connector:
    """For the host's own work on a device that has no method of its own, such as one release builder for many."""
    return device._connector


def pictures_for(release: Release, given: ImageOptions) -> ImageOptions:
    """How pictures become this release's input: as its recipe says, except where `given` says otherwise."""
    return images_under(release.manifest.recipe, given)


class Device:
    """A context manager that threads may share. `connect` makes one; the constructor is not public.

    It connects on first use, and again after a failure. Every method raises a subclass of EdgehaulError for an
    expected failure.
    """

    name: str

    def __init__(self, config: DeviceConfig, home: Home, *, start: bool = True, prompts: Prompts | None = None) -> None:
        self.name = config.name
        self._config = config
        self._connector = Connector(config, home, prompts or Prompts(), start=start)
        self._fitters: dict[str, InputFitter] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the connection, which cancels calls in progress. The agent goes on serving."""
        self._connector.close()

    def push(
        self, model: StrPath, *others: StrPath, on_progress: OnProgress = silent, **keywords: Unpack[PushKeywords]
    ) -> Deployment:
        """Make `model` serve, checked on the device; or raise with the old release still serving.

        With `others`, all the models switch together or none does. Their results are under `together`.
        After a cut, it reconnects for up to `reconnect_s` and resumes.
        """
        from edgehaul.deploy.providers import open_releases
        from edgehaul.deploy.push import push
        from edgehaul.release.keywords import from_keywords

        with open_releases([model, *others], from_keywords(keywords), self._connector.home) as providers:
            return push(self._connector, providers, on_progress)

    def tune(
        self,
        model: StrPath,
        output: StrPath,
        options: TuneOptions | None = None,
        *,
        inputs: Samples | None = None,
        input_shapes: Mapping[str, tuple[int, ...]] | None = None,
        backend: str | None = None,
        params: StrPath | None = None,
        images: ImageOptions = PLAIN_IMAGES,
        threads: int | None = None,
        on_progress: OnProgress = silent,
        **keywords: Unpack[TaskKeywords],
    ) -> Tuning:
        """Write to `output` the variant of `model` that is fastest here within the budget. Nothing is deployed."""
        from edgehaul.compiler import CompileOptions
        from edgehaul.performance.tuning.tuner import tune
        from edgehaul.release.builder import ReleaseBuilder
        from edgehaul.release.keywords import from_keywords

        given = {"inputs": inputs, "backend": backend, "params": params, "images": images, "threads": threads}
        tuning = {"tune": options or True, "compile": CompileOptions(input_shapes=input_shapes or {})}
        with ReleaseBuilder(model, from_keywords({**given, **tuning, **keywords}), self._connector.home) as builder:
            return tune(self._context(), builder, Path(output), on_progress)

    def run(
        self,
        name: str,
        inputs: Mapping[str, ArrayLike] | StrPath,
        *,
        images: ImageOptions = PLAIN_IMAGES,
        live: bool = True,
    ) -> Outputs:
        """Infer on arrays by input name, or on one sample file. Values are cast where no meaning is lost.

        Pass `live=False` for a trial or a probe, which should not count as an application's traffic.
        """
        if not isinstance(inputs, Mapping):
            release = self.history(name).active
            described, images = release.description, pictures_for(release, images)
            first, *more = samples.read_samples(inputs, described.inputs, images, described.other_inputs or ())
            if more:
                raise InvalidInputError(f"{inputs} holds {len(more) + 1} samples", hint="Run them one at a time.")
            return self._connector.infer(name, first, live)

        remembered, fitted = self._fitters.get(name), None
        try:
            return self._connector.infer(name, fitted := (remembered or self._fitter(name)).fit(inputs), live)
        except InvalidInputError:
            # Another push may have changed the model's inputs since they were last read.
            if not remembered or (fitter := self._fitter(name)).specs == remembered.specs:
                if live and fitted is None:
                    self._report_misfit(name, inputs)
                raise
        return self._connector.infer(name, fitter.fit(inputs), live)

    def predict(
        self,
        name: str,
        picture: StrPath | bytes | ArrayLike,
        *,
        top: int | None = None,
        bgr: bool = False,
        live: bool = True,
    ) -> Predictions:
        """The classes or boxes, best first, for a picture's file, its encoded bytes, or a `uint8` frame.

        The device decodes it, as the release's recipe says. `bgr` says that a frame has OpenCV's order of channels.
        `live` is as for `run`.
        """
        import edgehaul_client

        require_model_name(name)
        try:
            request = edgehaul_client.picture_request(picture, top, bgr)
        except edgehaul_client.Error as error:
            raise error_from_data(vars(error)) from None
        return edgehaul_client.predictions_in(self._connector.infer(name, request, live))

    def capture(self, name: str, folder: StrPath, *, count: int | None = None, wait_s: float = 30.0) -> list[Path]:
        """Save distinct live requests in `folder` as samples: those that the device keeps, or `count` of them.

        It waits up to `wait_s` for those that the device lacks, and may then return fewer.
        """
        from edgehaul.client.capture import save_captured

        return save_captured(self._client_for(name), name, Path(folder), count, wait_s)

    def evaluate(
        self, name: str, data: StrPath, *, compare: bool = True, on_progress: OnProgress = silent
    ) -> Evaluation:
        """The active release's accuracy on labelled pictures, and with `compare` that of the one that served before."""
        from edgehaul.performance.accuracy.evaluate import evaluate

        return evaluate(self._client, self.history(name), data, compare, on_progress)

    def inspect(self, model: StrPath, *, backend: str | None = None, params: StrPath | None = None) -> Description:
        """Set the device, load `model`, describe it and reset, in a worker of its own. Nothing is kept."""
        from edgehaul.compiler.formats.source import opened
        from edgehaul.release.staged_model import inspect_on

        with opened(Path(model), optional_path(params)) as source:
            return inspect_on(self._context(), source.path, backend)

    def kernels(self, model: StrPath | None = None, *, backend: str | None = None) -> KernelReport:
        """The kernels of the device's runtime, or those that `model` needs and lacks. The model is not sent."""
        from edgehaul.deploy.kernels.report import device_kernels

        path = None if model is None else Path(model)
        return device_kernels(self._client, path, self._backend(backend), self._config.settings)

    def profile(
        self, model: StrPath, options: ProfileOptions | None = None, *, on_progress: OnProgress = silent
    ) -> Session:
        """Time a deployed model, or a file that leaves nothing behind, in a worker of its own. The host keeps it."""
        from edgehaul.performance.profiling.options import ProfileOptions
        from edgehaul.performance.profiling.profiler import profile

        return profile(self._context(), model, options or ProfileOptions(), on_progress)

    def compare_layers(
        self,
        model: StrPath,
        *,
        source: StrPath | None = None,
        inputs: Samples | None = None,
        backend: str | None = None,
        tolerance: float | None = None,
        images: ImageOptions = PLAIN_IMAGES,
        compile: bool | CompileOptions = True,
        on_progress: OnProgress = silent,
    ) -> Divergence:
        """Where this device's numbers first leave the source's, for a deployed model or a file."""
        from edgehaul.performance.profiling.divergence import compare_layers
        from edgehaul.release.keywords import from_keywords

        given = {"source": source, "inputs": inputs, "backend": backend, "tolerance": tolerance, "images": images}
        return compare_layers(self._context(), model, from_keywords(given | {"compile": compile}), on_progress)

    def models(self) -> list[ModelStatus]:
        return self._client.models()

    def describe(self, name: str) -> Description:
        """The active release's descriptors, as the device's runtime reported them, under the name that it serves by."""
        self._fitters.pop(name, None)
        return replace(self.history(name).active.description, name=name)

    def history(self, name: str) -> History:
        return self._client_for(name).history(name)

    def attachment(self, model: str, name: str, *, version: int | None = None) -> bytes:
        """A file that was pushed with `attach`. Give a response's `version`; the default is the active release."""
        return self._client_for(model).attachment(model, "" if version is None else str(version), name)

    def rollback(self, name: str, *, to: int | None = None, only: bool = False) -> Deployment:
        """Check and serve version `to`, or the release that served before. Repeated, it goes further back.

        The models that switched with it return in the same change, unless `only` is set.
        """
        if to is not None and not 0 < to <= _MAX_NUMBER:
            raise UsageError(f"{to} is not a version", hint="Versions count from 1.")
        return to_deployment(self._client_for(name).rollback(name, to, only))

    def follow(
        self,
        address: str,
        *,
        keys: Sequence[StrPath] = (),
        interval_s: float = 60.0,
        plain_http: bool = False,
        registry_ca: StrPath | None = None,
        username: str | None = None,
        password: str | None = None,
    ) -> Following:
        """Have the device track the tag at `address`, with no further need of this host.

        It takes only what one of the public `keys` has signed, by default this host's. `registry_ca` is a PEM file
        that vouches for the registry. The login is by default the user's Docker login.
        """
        from edgehaul.registry.subscribe import follow, subscription_for

        subscription = subscription_for(
            self._connector.home,
            address,
            keys=keys,
            interval_s=interval_s,
            plain_http=plain_http,
            registry_ca=registry_ca,
            username=username,
            password=password,
            backend=self._config.backend,
            settings=self._config.settings,
        )
        return follow(self._client, subscription)

    def unfollow(self, address: str | None = None) -> list[Following]:
        """Stop tracking that tag, or all, and return what was stopped. Models go on serving."""
        from edgehaul.registry.subscribe import unfollow

        return unfollow(self._client, address)

    def following(self) -> list[Following]:
        from edgehaul.registry.subscribe import following

        return following(self._client)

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
        return read_status(self._connector)

    def forward(self, port: int = 0) -> AbstractContextManager[str]:
        """While it is entered, a loopback address at which gRPC inference clients reach this device."""
        return forwarding(self._connector, port)

    def forward_http(self, port: int = 0) -> AbstractContextManager[str]:
        """While it is entered, a loopback address at which HTTP inference clients reach this device."""
        return forwarding_http(self._connector, port)

    def doctor(
        self,
        *,
        backend: str | None = None,
        full: bool = False,
        model: StrPath | None = None,
        on_progress: OnProgress = silent,
    ) -> Diagnosis:
        """Walk the way from this host to the accelerator. What is broken is a finding, not an error.

        `full` goes on to the back end's whole contract, with a built-in model or `model`, which it removes again.
        """
        from edgehaul.doctor import diagnose

        if full:
            from edgehaul.doctor.full import diagnose_fully

            return diagnose_fully(self._connector, self._backend(backend), optional_path(model), on_progress)
        if model is not None:
            raise UsageError("--model needs --full", hint="Add it.")
        return diagnose(self._connector, self._backend(backend))

    def install_agent(
        self, *, backends: Sequence[str] = (), refresh: bool = False, on_progress: OnProgress = silent
    ) -> Installed:
        """Install or upgrade the agent over SSH, and restart it. A failed upgrade is undone; models stay.

        It brings the runtimes of the device's own back end, of `backends`, and those that it brought before.
        """
        from edgehaul.install import installer, membership

        wanted = [backend_named(name) for name in backends]
        installed = installer.install(self._connector, on_progress, backends=wanted, refresh=refresh)
        if installed.new_backend:
            self._config = self._connector.config = replace(self._config, backend=installed.new_backend)
        return membership.record_backend(self._connector.home, self.name, installed)

    def stop_agent(self) -> int | None:
        """End the agent and its workers, and return its pid; None if it was not running. Models stay stored."""
        from edgehaul.install import installer

        return installer.stop(self._connector)

    def uninstall_agent(self) -> bool:
        """Remove the agent and all its models. False if none was installed."""
        from edgehaul.install import installer

        return installer.uninstall(self._connector)

    def renew_access(self, *, take_over: bool = False) -> str | None:
        """Over SSH, certify the device anew and set its ports as its file says. Returns its direct address, if any.

        `take_over` replaces another host's authority, which locks that host out of the direct port.
        """
        from edgehaul.install.ports import renew_access

        return renew_access(self._connector, take_over=take_over)

    def _report_misfit(self, name: str, inputs: Mapping[str, ArrayLike]) -> None:
        """Send a request that this host has refused, since the device judges its releases by what they reject."""
        import numpy as np

        with suppress(EdgehaulError, ValueError, TypeError):
            self._connector.infer(name, {key: np.asarray(value) for key, value in inputs.items()})

    def _fitter(self, name: str) -> InputFitter:
        from edgehaul.samples.coerce import InputFitter

        described = self.describe(name)
        self._fitters[name] = fitter = InputFitter(described.inputs, described.other_inputs or ())
        return fitter

    def _context(self) -> DeviceContext:
        from edgehaul.release.device_context import DeviceContext

        return DeviceContext.of(self._connector)

    def _backend(self, chosen: str | None) -> str:
        return self._config.backend if chosen is None else backend_named(chosen)

    def _client_for(self, model: str) -> AgentClient:
        require_model_name(model)
        return self._client

    @property
    def _client(self) -> AgentClient:
        return self._connector.link().client
