"""A real device, as a rollout acts on it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from edgehaul.client.claim import ClaimHandle
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.deploy.attempt import find_history
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.deploy.push import current_release, prepare, push
from edgehaul.device import Device, connector_for
from edgehaul.fleet.rollouts import gates
from edgehaul.fleet.rollouts.parts import RolloutPart
from edgehaul.fleet.rollouts.records import ModelStep, Soak
from edgehaul.fleet.rollouts.state_machine import DeviceRolloutState, Note
from edgehaul.release.device_context import DeviceContext, this_user
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.errors import CancelledError, EdgehaulError, reworded
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import FAILED, UNLOADED, Activation, Health, Release, RestoredModel, as_one, each_of


class DeviceMember:
    """It holds the device's claims on its models from its first call until `close`."""

    def __init__(
        self, device: Device, parts: Sequence[RolloutPart], rollout: str, soaked: bool, on_progress: OnProgress
    ) -> None:
        self._device = device
        self._providers = [part.provider for part in parts]
        self._max_slowdowns = {part.provider.name: part.options.max_slowdown_percent for part in parts}
        self._bound = {part.provider.name for part in parts if part.bound}
        self._rollout, self._soaked = rollout, soaked
        self._on_progress = on_progress
        self._connected: DeviceContext | None = None
        self._claims: list[ClaimHandle] = []
        self._closed = False

    def close(self) -> None:
        self._closed = True
        self._release()

    def standing(self) -> DeviceRolloutState:
        context, models, current = self._context(), [], []
        health = context.client.health()
        states = {model.name: model for model in health.models}
        for provider in self._providers:
            status = states.get(provider.name)
            if release := status and current_release(context, provider):
                current.append(_unchanged(release))
            loaded = not (status and status.state in (UNLOADED, FAILED))
            before = status.version if status else None
            models.append(ModelStep(provider.name, before, loaded, release.version if release else None))
        whole = as_one(current) if len(current) == len(models) else None
        return DeviceRolloutState(tuple(models), health.reasons, bool(self._switched()), whole)

    def preflight(self) -> None:
        context = self._context()
        with self._naming(due := [each for each in self._providers if not current_release(context, each)]):
            prepare(context, due, self._on_progress)
        self._on_progress(Progress("ready, and waiting for its turn"))

    def push(self, note: Note) -> Deployment:
        context, verdicts = self._context(), dict[str, gates.LatencyVerdict]()
        current = {each.name: release for each in self._providers if (release := current_release(context, each))}

        def gate(manifest: Manifest) -> None:
            if (percent := self._max_slowdowns[manifest.name]) is None or manifest.name in current:
                return
            verdict = verdicts[manifest.name] = gates.judge_latency(context, manifest, percent, self._on_progress)
            if verdict != gates.LatencyVerdict():
                latencies = [each.latency for each in verdicts.values() if each.latency]
                notes = dict.fromkeys(text for each in verdicts.values() for text in each.notes)
                note(latency=max(latencies, key=lambda each: each.ratio, default=None), notes=tuple(notes))
            if verdict.refusal:
                raise verdict.refusal

        results = {name: _unchanged(release) for name, release in current.items()}
        if pushed := [each for each in self._providers if each.name in self._bound or each.name not in current]:
            with self._naming(pushed):
                results |= {each.model: each for each in each_of(push(context, pushed, self._on_progress, gate))}
        self._on_progress(Progress(f"serving version {', '.join(str(each.version) for each in results.values())}"))
        return as_one([results[each.name] for each in self._providers])

    def soak(self, seconds: float, previous_faults: Sequence[str]) -> Soak:
        assert self._connected
        client, claims = self._connected.client, self._claims

        def health() -> Health:
            claims[0].require()  # An agent that has started anew counts from zero, and would hide what happened.
            return client.health()

        claims[0].require()
        # The device may have rolled a release back already.
        returned = [each.name for each in client.models() if each.automatic_rollback]
        models = [*self._switched(), *(each.name for each in self._providers if each.name in returned)]
        return gates.soak(health, models, seconds, previous_faults, self._on_progress)

    def restore(self, models: Sequence[ModelStep]) -> None:
        switched = self._switched()
        self._on_progress(Progress("returning to what it served"))
        earlier = [RestoredModel(m.model, m.previous_version, not m.previous_loaded) for m in models]
        self._context().client.restore([each for each in earlier if each.model in switched], self._rollout)

    def settle(self) -> None:
        for name in self._switched():
            self._context().client.settle(name, self._rollout)

    @contextmanager
    def _naming(self, providers: Sequence[ReleaseProvider]) -> Iterator[None]:
        """A push of one model does not name it in its errors, which is not enough where the device has several."""
        try:
            yield
        except EdgehaulError as error:
            if len(providers) == 1 < len(self._providers):
                raise reworded(error, f"{providers[0].name}: {error.message}", error.hint) from error
            raise

    def _switched(self) -> list[str]:
        """The models whose active release this rollout pushed."""
        client = self._context().client
        histories = {provider.name: find_history(client, provider.name) for provider in self._providers}
        return [name for name, history in histories.items() if history and history.active.rollout == self._rollout]

    def _context(self) -> DeviceContext:
        if self._closed:
            raise CancelledError("the rollout was interrupted")
        if not self._connected or self._connected.client.broken or not all(claim.held for claim in self._claims):
            self._connected = None
            self._release()
            context = replace(DeviceContext.of(connector_for(self._device)), rollout=self._rollout, soaked=self._soaked)
            for provider in self._providers:
                self._claims.append(context.client.claim(provider.name, self._rollout, this_user()))
            self._connected = context
        return self._connected

    def _release(self) -> None:
        claims, self._claims = self._claims, []
        for claim in claims:
            claim.release()


def _unchanged(release: Release) -> Deployment:
    return to_deployment(Activation(release, release.version, changed=False))
