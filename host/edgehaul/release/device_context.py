"""A connected device, and what it offers to a push, a profile or a tuning run."""

from __future__ import annotations

import getpass
import platform
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from edgehaul.client.agent import AgentClient
from edgehaul.client.connection import Connector
from edgehaul.client.measurement import MeasurementLease
from edgehaul.common.choices import backend_named
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import Target
from edgehaul.release.tuning_metadata import RUN_OPTIONS, HardwareKind
from edgehaul.state.home import Home
from edgehaul_core.backend_specs import backend_for_format
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.formats import ModelHeader
from edgehaul_core.measurement import LeaseState
from edgehaul_core.messages import Capabilities, DeviceSettings


class Toolchain(Hashable, Protocol):
    """One copy of a vendor's compiler, set to one chip. Equal ones build equal models. Its `str` names it for users."""

    @property
    def soc(self) -> str: ...


@dataclass(frozen=True)
class ResolvedTarget:
    """What a device offers a release for one target. `toolchain` is set where a vendor's compiler builds the model."""

    target: Target
    capabilities: Capabilities
    toolchain: Toolchain | None = None

    @classmethod
    def without_device(cls, target: Target, toolchain: Toolchain | None = None) -> ResolvedTarget:
        """For a release that is published: a device with no limits, which honours every run option."""
        backend, formats = str(target.backend), target.formats
        return cls(
            target, Capabilities(backend, formats, "runtime", target.simulated, run_options=RUN_OPTIONS), toolchain
        )


@dataclass(frozen=True)
class DeviceContext:
    """`backend` is the device's own. `keep_going` turns false when the caller closes the device.

    `rollout` is the one that holds the claim on the model, if any, and `soaked` says that it has a soak.
    """

    name: str
    client: AgentClient
    backend: str
    settings: DeviceSettings
    home: Home
    keep_going: KeepGoing
    rollout: str = ""
    soaked: bool = False
    _probed: dict[str, Capabilities] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, connector: Connector) -> DeviceContext:
        """Connect to the device, if that has not been done."""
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
    def lease(self, purpose: str, on_progress: OnProgress) -> Iterator[MeasurementLease]:
        """Wait for the device's lease, saying who holds it, and keep it for the block."""

        def on_wait(state: LeaseState) -> None:
            queue = f", with {state.ahead} more ahead" if state.ahead else ""
            on_progress(Progress(f"waiting for {state.holder}, {state.purpose} for {state.held_s:.0f} s{queue}"))

        with self.client.measurement.held(this_user(), purpose, on_wait) as lease:
            yield lease


def this_user() -> str:
    try:
        return f"{getpass.getuser()}@{platform.node()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return platform.node()
