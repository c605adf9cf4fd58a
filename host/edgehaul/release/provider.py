"""What a push asks of whatever makes its releases."""

from __future__ import annotations

from typing import Protocol

from edgehaul.common.progress import OnProgress
from edgehaul.compiler.targets import Target
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.options import PushOptions
from edgehaul.release.uploads import Uploads
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.messages import Release
from edgehaul_core.preflight import CheckPolicy


class ReleaseProvider(Protocol):
    """Makes one model's releases for any number of devices, and does each piece of work once. Threads may share it.

    `ReleaseBuilder` compiles a file, `TunedRelease` tunes it on a device, and `RegistryRelease` downloads what was
    published. `deploy.providers.open_release` chooses one.
    """

    name: str
    options: PushOptions
    uploads: Uploads

    def source_file(self) -> File:
        """The model that the user gave."""

    def identity(self) -> str:
        """A digest of the push, whatever the device. This reads every file, and raises what is wrong with them."""

    def targets_for(self, context: DeviceContext) -> list[str]:
        """The targets to try on that device, in order."""

    def matches(self, context: DeviceContext, manifest: Manifest) -> bool:
        """Whether a release that the device keeps is what this push would give its back end. Compiles nothing."""

    def may_use(self, target: Target, backend: str) -> bool:
        """Whether a push for `target` can end on `backend`."""
        return backend == target.backend

    def preflight(
        self, context: DeviceContext, target: Target, policy: CheckPolicy, on_progress: OnProgress
    ) -> ResolvedTarget:
        """Raise what is certain to fail, before anything is compiled or sent."""

    def build(self, context: DeviceContext, resolved: ResolvedTarget, on_progress: OnProgress) -> ReleaseBundle:
        """The release to send."""

    def prepare(self, context: DeviceContext, resolved: ResolvedTarget, on_progress: OnProgress) -> ReleaseBundle:
        """The release as far as it can be made without running the model on the device, for a rollout's preflight."""
        return self.build(context, resolved, on_progress)

    def finish(self, context: DeviceContext, release: Release) -> list[str]:
        """Do what is left once `release` serves, and return warnings. This raises no EdgehaulError."""
        return []
