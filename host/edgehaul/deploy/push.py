"""A push to one device, of one model or of several that switch together."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from edgehaul.client.agent import AgentClient
from edgehaul.client.connection import Connector
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import TARGETS
from edgehaul.deploy.attempt import Gate, TargetAttempt, check_policy, find_history
from edgehaul.deploy.deployment import Deployment
from edgehaul.deploy.reconnect import Reconnector
from edgehaul.deploy.tries import EarlierTries
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.errors import (
    CorruptModelError,
    EdgehaulError,
    UnreachableError,
    blamed,
    blaming,
)
from edgehaul_core.fallback import first_that_works
from edgehaul_core.manifest import File
from edgehaul_core.messages import LOADING, SERVING, Activation, PushedModel, Release, as_one
from edgehaul_core.preflight import RESERVE_BYTES, require_disk

_CHECKING = "loading and checking on the device"


def push(connector: Connector, providers: Sequence[ReleaseProvider], on_progress: OnProgress) -> Deployment:
    """Try each model's targets in order, and switch to all the models or none. A failure's hint says what serves."""
    return push_through(Reconnector(connector, reconnect_limit_s(providers), on_progress), providers)


def push_through(
    reconnector: Reconnector, providers: Sequence[ReleaseProvider], before_switch: Gate = lambda _: None
) -> Deployment:
    """Like `push`, for a rollout, which has its own way to connect and its own gate."""
    earlier, clients = EarlierTries(), list[AgentClient]()

    def attempt(context: DeviceContext) -> Deployment:
        clients[:] = [context.client]
        with earlier.recording(context.client):
            earlier.require_not_rolled_back(context.client)
            return _Push(context, providers, reconnector.on_progress, before_switch, earlier).run()

    try:
        return reconnector.run(attempt)
    except EdgehaulError as error:
        if not clients:
            raise
        raise _explained(error, clients[0], providers) from error


def reconnect_limit_s(providers: Sequence[ReleaseProvider]) -> float:
    return min(provider.options.reconnect_limit_s for provider in providers)


def prepare(context: DeviceContext, providers: Sequence[ReleaseProvider], on_progress: OnProgress) -> None:
    """Compile, and raise what a push is certain to, without sending a model."""

    def lacking_of(provider: ReleaseProvider) -> list[File]:
        progress = _progress_of(provider, providers, on_progress)
        with blaming(provider.name):
            return first_that_works(
                provider.targets_for(context),
                lambda target: TargetAttempt(context, provider, TARGETS[target], progress).prepare(),
            )[0]

    try:
        lacking = {file.digest: file.size_bytes for provider in providers for file in lacking_of(provider)}
    except EdgehaulError as error:
        raise type(error)(_message_of(error, providers), hint=error.hint) from error
    free_bytes = context.client.health().disk_free_bytes
    if free_bytes is not None:
        require_disk(sum(lacking.values()), free_bytes - RESERVE_BYTES)


def current_release(context: DeviceContext, provider: ReleaseProvider) -> Release | None:
    """The release of this very push, for any of its targets, if it is serving. Nothing is changed or compiled."""
    history = find_history(context.client, provider.name)
    if history is None or not is_same(context, provider, history.active):
        return None
    serves = any(
        model.name == provider.name
        and model.state in (SERVING, LOADING)
        and not (model.damaged or model.automatic_rollback)
        for model in context.client.health().models
    )
    return history.active if serves else None


def is_same(context: DeviceContext, provider: ReleaseProvider, release: Release) -> bool:
    """Whether a push would find nothing to change in `release`."""
    return (
        any(provider.may_use(TARGETS[name], release.manifest.backend) for name in provider.targets_for(context))
        and release.settings == context.settings
        and check_policy(context, provider, release).accepts(release)
        and provider.matches(context, release.manifest)
    )


class _OtherModelFailed(Exception):
    """Carries one model's failure past the fallbacks of the others, since no other target of theirs would cure it."""

    def __init__(self, error: EdgehaulError) -> None:
        self.error = error


class _Push:
    """Each model's attempt stages its files, and holds them while the next model's attempt runs. The last one switches.

    A failure therefore returns to the attempt of the model that it concerns, which may go on with its next target.
    """

    def __init__(
        self,
        context: DeviceContext,
        providers: Sequence[ReleaseProvider],
        on_progress: OnProgress,
        gate: Gate,
        earlier: EarlierTries,
    ) -> None:
        self._earlier = earlier
        self._context = context
        self._providers = providers
        self._on_progress = on_progress
        self._gate = gate
        self._activations: list[Activation] = []
        self._results: list[Deployment] = []

    def run(self) -> Deployment:
        for provider in self._providers[1:]:
            with blaming(provider.name):
                provider.identity()  # A bad file is found before the first model is sent.
        self._go_on(())
        return as_one(self._results)

    def _go_on(self, staged: Sequence[PushedModel]) -> None:
        context = self._context
        if len(staged) == len(self._providers):
            shadow_s = max((model.policy.shadow_s or 0 for model in staged if model.policy), default=0)
            self._on_progress(Progress(_CHECKING + (f", and shadowing for {shadow_s:g} s" if shadow_s else "")))
            self._activations = self._earlier.activate(context, staged)
            return
        provider = self._providers[len(staged)]
        progress = _progress_of(provider, self._providers, self._on_progress)

        def attempt(target: str) -> Deployment:
            return TargetAttempt(context, provider, TARGETS[target], progress).push(
                self._gate, partial(self._activate, staged)
            )

        try:
            with blaming(provider.name):
                result, skipped = first_that_works(provider.targets_for(context), attempt)
        except _OtherModelFailed as failure:
            raise failure.error from None
        sent_bytes = self._earlier.sent_bytes[provider.name] + result.sent_bytes
        self._results.insert(0, replace(result, sent_bytes=sent_bytes, warnings=(*skipped, *result.warnings)))

    def _activate(self, staged: Sequence[PushedModel], model: PushedModel) -> Activation:
        try:
            self._go_on((*staged, model))
        except EdgehaulError as error:
            if self._providers[1:] and blamed(error) != model.manifest.name:
                raise _OtherModelFailed(error) from error
            raise
        return self._activations[len(staged)]


def _explained(error: EdgehaulError, client: AgentClient, providers: Sequence[ReleaseProvider]) -> EdgehaulError:
    if isinstance(error, UnreachableError):
        old, new = ("all the old releases", "all the new ones") if providers[1:] else ("the old release", "the new one")
        hint = f"The device serves either {old} or {new}, checked; push again to finish."
        return UnreachableError(error.message, hint=hint)
    hint = f"{error.hint} {_still_serving(client, [provider.name for provider in providers])}".strip()
    if isinstance(error, CorruptModelError) and providers[1:] and providers[0].options.attach:
        hint = f"To attach a file, give --attach before each. {hint}"
    return type(error)(_message_of(error, providers), hint=hint)


def _progress_of(provider: ReleaseProvider, providers: Sequence[object], on_progress: OnProgress) -> OnProgress:
    if len(providers) == 1:
        return on_progress
    return lambda progress: on_progress(replace(progress, step=f"{provider.name}: {progress.step}"))


def _message_of(error: EdgehaulError, providers: Sequence[object]) -> str:
    return f"{blamed(error)}: {error.message}" if providers[1:] and blamed(error) else error.message


def _still_serving(client: AgentClient, names: Sequence[str]) -> str:
    with suppress(EdgehaulError):
        serving = {model.name: model.version for model in client.models() if model.state == SERVING}
        if names[1:]:
            still = ", ".join(f"{name} version {serving[name]}" for name in names if name in serving)
            return f"None of the models was switched; still serving: {still}." if still else "No model was added."
        if names[0] in serving:
            return f"Version {serving[names[0]]} is still serving."
    return ""
