"""A connected device, as the work that is done on it sees it."""

from __future__ import annotations

import getpass
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from edgehaul.client.agent import AgentClient
from edgehaul.client.connection import Connector
from edgehaul.client.measurement import MeasurementLease
from edgehaul.common.choices import backend_named
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler import CompileOptions
from edgehaul.compiler.ascend.atc import Chip
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.release import ascend
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.fallback import first_that_works
from edgehaul.release.tuning_metadata import HardwareKind
from edgehaul.state.home import Home
from edgehaul_core.backend_specs import backend_for_format
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import UsageError
from edgehaul_core.formats import ModelHeader
from edgehaul_core.measurement import LeaseState
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.preflight import require_honoured, require_runnable


@dataclass(frozen=True)
class ResolvedTarget:
    """What a device offers a release for one target. `chip` is set where an `.om` is to be built."""

    target: Target
    capabilities: Capabilities
    chip: Chip | None


@dataclass(frozen=True)
class DeviceContext:
    """`backend` is the device's own. `keep_going` turns false when the caller closes the device.

    `rollout` is the one that holds the claim on the model, if any.
    """

    name: str
    client: AgentClient
    backend: str
    settings: DeviceSettings
    home: Home
    keep_going: KeepGoing
    rollout: str = ""
    _probed: dict[str, Capabilities] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, connector: Connector) -> DeviceContext:
        """This connects."""
        config = connector.config
        return cls(
            config.name,
            connector.link().client,
            config.backend,
            config.settings,
            connector.home,
            connector.until_closed(),
        )

    def capabilities(self, backend: str) -> Capabilities:
        """A probe starts a worker, so one serves for the whole piece of work."""
        if backend not in self._probed:
            self._probed[backend] = self.client.probe(backend, self.settings)
        return self._probed[backend]

    def backend_for(self, header: ModelHeader, chosen: str | None) -> str:
        if chosen is not None:
            return backend_named(chosen)
        return backend_for_format(header.format, self.backend)

    def targets_for(self, builder: ReleaseBuilder) -> list[str]:
        if published := builder.published_targets(self.backend, self.client.greeting.machine):
            return published
        options = builder.options
        targets = list(options.compile.targets) or [self.backend_for(builder.model().header, options.backend)]
        ascend.require_ascend(options.compile, [TARGETS[name] for name in targets])
        return targets

    def first_target(self, options: CompileOptions) -> tuple[Target, tuple[str, ...]]:
        """The first of the targets that the device has, and why each earlier one was passed over."""
        names = options.targets or [self.backend]
        return first_that_works(names, lambda target: target.on(self.capabilities(str(target.backend))))

    def chip(self, options: CompileOptions) -> Chip:
        """What an `.om` for this device is built for, and by which atc."""
        backend = options.targets[0] if options.targets else self.backend
        if not TARGETS[backend].runs_om:
            raise UsageError(f"{self.name} has the {backend} back end, which runs no .om", hint="Give --soc instead.")
        return ascend.chip_of(self.client, self.capabilities(backend), options.soc, self.keep_going)

    def preflight(self, builder: ReleaseBuilder, target: Target) -> ResolvedTarget:
        """Raise what is certain to fail before anything is compiled or sent."""
        capabilities, chip = self.capabilities(str(target.backend)), None
        if published := builder.published_manifest(target):
            require_honoured(published.options, capabilities)
            return ResolvedTarget(target.on(capabilities), capabilities, None)
        if builder.builds_om(target):
            chip = ascend.chip_of(
                self.client, capabilities, builder.options.compile.soc, self.keep_going, builder.upload_stream
            )
        target, run = target.on(capabilities), builder.run_options(capabilities.run_options)
        require_honoured(replace(run, tuner_file="asked") if builder.options.tuner_file else run, capabilities)
        # The compiler lowers the versions to the device's, so those are judged afterwards.
        lenient = replace(capabilities, max_ir_version=None, max_opsets={}) if builder.compiles else capabilities
        if chip is None:
            require_runnable(builder.model().header, lenient)
        return ResolvedTarget(target, capabilities, chip)

    def hardware_kind(self, capabilities: Capabilities) -> HardwareKind:
        hardware = self.client.health().hardware
        groups = hardware.cores if hardware else ()
        return HardwareKind(
            backend=capabilities.backend,
            runtime=capabilities.runtime,
            machine=capabilities.machine,
            processor=" + ".join(dict.fromkeys(group.name for group in groups)),
            cores=sum(len(group.cores) for group in groups),
            features=tuple(sorted(capabilities.cpu_features)),
            accelerator=capabilities.accelerator,
        )

    @contextmanager
    def bench(self, purpose: str, on_progress: OnProgress) -> Iterator[MeasurementLease]:
        """Wait for the device's lease, saying who holds it, and keep it for the block."""

        def on_wait(state: LeaseState) -> None:
            queue = f", with {state.ahead} more ahead" if state.ahead else ""
            on_progress(Progress(f"waiting for {state.holder}, {state.purpose} for {state.held_s:.0f} s{queue}"))

        with self.client.lab.held(this_user(), purpose, on_wait) as bench:
            yield bench


def this_user() -> str:
    try:
        return f"{getpass.getuser()}@{platform.node()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return platform.node()
