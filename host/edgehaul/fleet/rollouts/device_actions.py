"""A real device, as a rollout acts on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgehaul.client.claim import ClaimHandle
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.deploy.push import current_release, find_history, prepare, push
from edgehaul.device import Device, connector_for
from edgehaul.fleet.rollouts import gates
from edgehaul.fleet.rollouts.records import Soak
from edgehaul.fleet.rollouts.state_machine import DeviceRolloutState, Note
from edgehaul.release.device_context import DeviceContext, this_user
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.errors import CancelledError
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import FAILED, UNLOADED, Activation, Health


class DeviceMember:
    """It holds the device's claim on the model from its first call until `close`."""

    def __init__(self, device: Device, provider: ReleaseProvider, rollout: str, on_progress: OnProgress) -> None:
        self._device = device
        self._provider = provider
        self._rollout = rollout
        self._on_progress = on_progress
        self._held: tuple[DeviceContext, ClaimHandle] | None = None
        self._closed = False

    def close(self) -> None:
        self._closed = True
        if self._held:
            self._held[1].release()

    def standing(self) -> DeviceRolloutState:
        context, name = self._context(), self._provider.name
        history, health = find_history(context.client, name), context.client.health()
        if history is None:
            return DeviceRolloutState(None, faults=health.reasons)
        release = current_release(context, self._provider)
        return DeviceRolloutState(
            history.active_version,
            loaded=not any(model.name == name and model.state in (UNLOADED, FAILED) for model in health.models),
            faults=health.reasons,
            ours=history.active.rollout == self._rollout,
            current=to_deployment(Activation(release, release.version, changed=False)) if release else None,
        )

    def preflight(self) -> None:
        prepare(self._context(), self._provider, self._on_progress)
        self._on_progress(Progress("ready, and waiting for its turn"))

    def push(self, max_slowdown_percent: float | None, note: Note) -> Deployment:
        context = self._context()

        def gate(manifest: Manifest) -> None:
            if max_slowdown_percent is not None:
                gates.require_fast_enough(context, manifest, max_slowdown_percent, note, self._on_progress)

        result = push(context, self._provider, self._on_progress, before_switch=gate)
        self._on_progress(Progress(f"serving version {result.version}"))
        return result

    def soak(self, seconds: float, previous_faults: Sequence[str]) -> Soak:
        assert self._held
        context, claim = self._held

        def health() -> Health:
            claim.require()  # An agent that has started anew counts from zero, and would hide what happened.
            return context.client.health()

        return gates.soak(health, self._provider.name, seconds, previous_faults, self._on_progress)

    def restore(self, version: int | None, loaded: bool) -> None:
        client, name = self._context().client, self._provider.name
        self._on_progress(
            Progress("removing the model again" if version is None else f"returning to version {version}")
        )
        if version is None:
            client.remove(name, self._rollout)
        else:
            client.restore(name, self._rollout, version, loaded=loaded)

    def settle(self) -> None:
        self._context().client.settle(self._provider.name, self._rollout)

    def _context(self) -> DeviceContext:
        if self._closed:
            raise CancelledError("the rollout was interrupted")
        if not self._held or self._held[0].client.broken or not self._held[1].held:
            context = replace(DeviceContext.of(connector_for(self._device)), rollout=self._rollout)
            self._held = context, context.client.claim(self._provider.name, self._rollout, this_user())
        return self._held[0]
