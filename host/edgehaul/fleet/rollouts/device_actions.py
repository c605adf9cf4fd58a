"""A real device, as a rollout acts on it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgehaul.client.claim import Claim
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.deploy.deployment import Deployment, deployment_of
from edgehaul.deploy.push import current_release, find_history, prepare, push
from edgehaul.device import Device, reach_of
from edgehaul.fleet.rollouts import gates
from edgehaul.fleet.rollouts.records import Soak
from edgehaul.fleet.rollouts.state_machine import Note, Standing
from edgehaul.release.builder import Shipment
from edgehaul.release.device_context import Site, this_user
from edgehaul_core.errors import CancelledError
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import FAILED, UNLOADED, Activation, Health


class DeviceMember:
    """It holds the device's claim on the model from its first call until `close`."""

    def __init__(self, device: Device, shipment: Shipment, rollout: str, on_progress: OnProgress) -> None:
        self._device = device
        self._shipment = shipment
        self._rollout = rollout
        self._tell = on_progress
        self._held: tuple[Site, Claim] | None = None
        self._closed = False

    def close(self) -> None:
        self._closed = True
        if self._held:
            self._held[1].release()

    def standing(self) -> Standing:
        site, name = self._site(), self._shipment.name
        history, health = find_history(site.client, name), site.client.health()
        if history is None:
            return Standing(None, faults=health.reasons)
        release = current_release(site, self._shipment)
        return Standing(
            history.active_version,
            loaded=not any(model.name == name and model.state in (UNLOADED, FAILED) for model in health.models),
            faults=health.reasons,
            ours=history.active.rollout == self._rollout,
            current=deployment_of(Activation(release, release.version, changed=False)) if release else None,
        )

    def preflight(self) -> None:
        prepare(self._site(), self._shipment, self._tell)
        self._tell(Progress("ready, and waiting for its turn"))

    def push(self, max_slowdown_percent: float | None, note: Note) -> Deployment:
        site = self._site()

        def gate(manifest: Manifest) -> None:
            if max_slowdown_percent is not None:
                gates.require_fast_enough(site, manifest, max_slowdown_percent, note, self._tell)

        result = push(site, self._shipment, self._tell, before_switch=gate)
        self._tell(Progress(f"serving version {result.version}"))
        return result

    def soak(self, seconds: float, previous_faults: Sequence[str]) -> Soak:
        assert self._held
        site, claim = self._held

        def health() -> Health:
            claim.require()  # An agent that has started anew counts from zero, and would hide what happened.
            return site.client.health()

        return gates.soak(health, self._shipment.name, seconds, previous_faults, self._tell)

    def restore(self, version: int | None, loaded: bool) -> None:
        client, name = self._site().client, self._shipment.name
        self._tell(Progress("removing the model again" if version is None else f"returning to version {version}"))
        if version is None:
            client.remove(name, self._rollout)
        else:
            client.restore(name, self._rollout, version, loaded=loaded)

    def settle(self) -> None:
        self._site().client.settle(self._shipment.name, self._rollout)

    def _site(self) -> Site:
        if self._closed:
            raise CancelledError("the rollout was interrupted")
        if not self._held or self._held[0].client.broken or not self._held[1].held:
            site = replace(Site.of(reach_of(self._device)), rollout=self._rollout)
            self._held = site, site.client.claim(self._shipment.name, self._rollout, this_user())
        return self._held[0]
