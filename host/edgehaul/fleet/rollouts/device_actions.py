"""A real device, as a rollout acts on it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from edgehaul.client.claim import ClaimHandle
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.deploy.attempt import find_history
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.deploy.push import current_release, prepare, push_through, reconnect_limit_s
from edgehaul.deploy.reconnect import Reconnector
from edgehaul.device import Device, connector_for
from edgehaul.fleet.rollouts import gates
from edgehaul.fleet.rollouts.parts import RolloutPart
from edgehaul.fleet.rollouts.records import ModelStep, Soak
from edgehaul.fleet.rollouts.state_machine import DeviceRolloutState, Note
from edgehaul.release.device_context import DeviceContext, this_user
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.errors import CancelledError, EdgehaulError, reworded
from edgehaul_core.live import AutomaticRollback
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import FAILED, UNLOADED, Activation, Health, Release, RestoredModel, as_one, each_of


class DeviceMember:
    """It holds the device's claims on its models from its first call until `close`, and takes them anew after a cut."""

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
        self._reconnector = Reconnector(
            connector_for(device),
            reconnect_limit_s(self._providers),
            on_progress,
            connect=self._context,
            lost_claims=self._lost_claims,
            keep_going=lambda: not self._closed,
        )

    def close(self) -> None:
        self._closed = True
        self._release()

    def standing(self) -> DeviceRolloutState:
        return self._reconnector.run(self._standing)

    def preflight(self) -> None:
        def attempt(context: DeviceContext) -> None:
            with self._naming(due := [each for each in self._providers if not current_release(context, each)]):
                prepare(context, due, self._reconnector.on_progress)

        self._reconnector.run(attempt)
        self._on_progress(Progress("ready, and waiting for its turn"))

    def push(self, note: Note) -> Deployment:
        current, verdicts = self._reconnector.run(self._current), dict[str, gates.LatencyVerdict]()

        def gate(manifest: Manifest) -> None:
            assert self._connected
            if (percent := self._max_slowdowns[manifest.name]) is None or manifest.name in current:
                return
            verdict = verdicts[manifest.name] = gates.judge_latency(
                self._connected, manifest, percent, self._on_progress
            )
            if verdict != gates.LatencyVerdict():
                latencies = [each.latency for each in verdicts.values() if each.latency]
                notes = dict.fromkeys(text for each in verdicts.values() for text in each.notes)
                note(latency=max(latencies, key=lambda each: each.ratio, default=None), notes=tuple(notes))
            if verdict.refusal:
                raise verdict.refusal

        results = {name: _unchanged(release) for name, release in current.items()}
        if pushed := [each for each in self._providers if each.name in self._bound or each.name not in current]:
            with self._naming(pushed):
                results |= {each.model: each for each in each_of(push_through(self._reconnector, pushed, gate))}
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
        models = [*self._switched(self._connected), *self.rollbacks()]
        return gates.soak(health, models, seconds, previous_faults, self._on_progress)

    def rollbacks(self) -> dict[str, AutomaticRollback]:
        names, models = {each.name for each in self._providers}, self._context().client.models()
        return {each.name: each.automatic_rollback for each in models if each.name in names and each.automatic_rollback}

    def restore(self, models: Sequence[ModelStep]) -> None:
        self._on_progress(Progress("returning to what it served"))
        self._reconnector.run(partial(self._restore, models))

    def settle(self) -> None:
        context = self._context()
        for name in self._switched(context):
            context.client.settle(name, self._rollout)

    def _standing(self, context: DeviceContext) -> DeviceRolloutState:
        health, current, models = context.client.health(), self._current(context), []
        states = {model.name: model for model in health.models}
        for provider in self._providers:
            status, release = states.get(provider.name), current.get(provider.name)
            loaded = not (status and status.state in (UNLOADED, FAILED))
            before = status.version if status else None
            models.append(ModelStep(provider.name, before, loaded, release.version if release else None))
        whole = as_one(list(map(_unchanged, current.values()))) if len(current) == len(models) else None
        return DeviceRolloutState(tuple(models), health.reasons, bool(self._switched(context)), whole)

    def _current(self, context: DeviceContext) -> dict[str, Release]:
        return {each.name: release for each in self._providers if (release := current_release(context, each))}

    def _restore(self, models: Sequence[ModelStep], context: DeviceContext) -> None:
        switched = self._switched(context)
        earlier = [RestoredModel(m.model, m.previous_version, not m.previous_loaded) for m in models]
        if due := [each for each in earlier if each.model in switched]:
            context.client.restore(due, self._rollout)

    @contextmanager
    def _naming(self, providers: Sequence[ReleaseProvider]) -> Iterator[None]:
        """A push of one model does not name it in its errors, which is not enough where the device has several."""
        try:
            yield
        except EdgehaulError as error:
            if len(providers) == 1 < len(self._providers):
                raise reworded(error, f"{providers[0].name}: {error.message}", error.hint) from error
            raise

    def _switched(self, context: DeviceContext) -> list[str]:
        """The models whose active release this rollout pushed."""
        client = context.client
        histories = {provider.name: find_history(client, provider.name) for provider in self._providers}
        return [name for name, history in histories.items() if history and history.active.rollout == self._rollout]

    def _lost_claims(self) -> bool:
        return not all(claim.held for claim in self._claims)

    def _context(self) -> DeviceContext:
        if self._closed:
            raise CancelledError("the rollout was interrupted")
        if not self._connected or self._connected.client.broken or self._lost_claims():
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
