"""A push to one device: preflight, send what is missing, activate."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer import delta_bases
from edgehaul.client.transfer.weight_matching import WeightIndex
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.deploy.kernels.report import require_kernels
from edgehaul.performance.accuracy.evaluate import labelled_data
from edgehaul.performance.accuracy.gate import require_accuracy
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import DeviceContext, ResolvedTarget, this_user
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import (
    BackendError,
    CheckFailedError,
    DamagedFileError,
    EdgehaulError,
    NotFoundError,
    UnreachableError,
)
from edgehaul_core.fallback import UNSUITED, first_that_works
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.messages import LOADING, SERVING, Activation, History, Release
from edgehaul_core.preflight import RESERVE_BYTES, CheckPolicy, require_disk, require_runnable

_CHECKING = Progress("loading and checking on the device")
Gate = Callable[[Manifest], None]
"""Sees a release whose files are on the device, and raises to keep it from serving."""


def push(
    context: DeviceContext, provider: ReleaseProvider, on_progress: OnProgress, before_switch: Gate = lambda _: None
) -> Deployment:
    """Try the provider's targets in order. If all fail, the error's hint ends with what serves now."""

    def attempt(name: str) -> Deployment:
        return _Attempt(context, provider, TARGETS[name], on_progress, before_switch).push()

    try:
        result, skipped = first_that_works(provider.targets_for(context), attempt)
    except UnreachableError as error:
        hint = "The device serves either the old release or the checked new one; push again to finish."
        raise UnreachableError(error.message, hint=hint) from error
    except EdgehaulError as error:
        hint = f"{error.hint} {_still_serving(context.client, provider.name)}".strip()
        raise type(error)(error.message, hint=hint) from error
    return replace(result, warnings=(*skipped, *result.warnings))


def prepare(context: DeviceContext, provider: ReleaseProvider, on_progress: OnProgress) -> None:
    """Compile, and raise what a push is certain to, without sending the model."""
    lacking, _ = first_that_works(
        provider.targets_for(context), lambda name: _Attempt(context, provider, TARGETS[name], on_progress).prepare()
    )
    free_bytes = context.client.health().disk_free_bytes
    if free_bytes is not None:
        require_disk(sum(file.size_bytes for file in lacking), free_bytes - RESERVE_BYTES)


def current_release(context: DeviceContext, provider: ReleaseProvider) -> Release | None:
    """The release of this very push, for any of its targets, if it is serving. Nothing is changed or compiled."""
    history = find_history(context.client, provider.name)
    if history is None or not is_same(context, provider, history.active):
        return None
    serves = any(
        model.name == provider.name and model.state in (SERVING, LOADING) and not model.damaged
        for model in context.client.health().models
    )
    return history.active if serves else None


def is_same(context: DeviceContext, provider: ReleaseProvider, release: Release) -> bool:
    """Whether a push would find nothing to change in `release`."""
    return (
        release.manifest.backend in [TARGETS[name].backend for name in provider.targets_for(context)]
        and release.settings == context.settings
        and _check_policy(context, provider, release).accepts(release)
        and provider.matches(context, release.manifest)
    )


def find_history(client: AgentClient, name: str) -> History | None:
    try:
        return client.history(name)
    except NotFoundError:
        return None


class _Attempt:
    """A push of one target to one device."""

    def __init__(
        self,
        context: DeviceContext,
        provider: ReleaseProvider,
        target: Target,
        on_progress: OnProgress,
        before_switch: Gate = lambda _: None,
    ) -> None:
        self._context = context
        self._provider = provider
        self._target = target
        self._on_progress = on_progress
        self._before_switch = before_switch
        history = find_history(context.client, provider.name)
        self._kept = history.releases if history else ()
        self._policy = _check_policy(context, provider, history.active if history else None)

    def push(self) -> Deployment:
        if same := [release.manifest for release in self._kept if self._can_serve_again(release)]:
            try:
                return self._result(self._activate(same[-1]))
            except DamagedFileError:
                pass  # The whole push below repairs it.
            except BackendError:
                # A runtime may stop loading what its vendor's compiler built before an upgrade, so that is built anew.
                if not (same[-1].compiled and BACKENDS[same[-1].backend].vendor_compiler):
                    raise
        resolved = self._preflight()
        bundle = self._provider.build(self._context, resolved, self._on_progress)
        try:
            return self._deliver(resolved, bundle)
        except UNSUITED as error:
            if bundle.fallback is None:
                raise
            return self._deliver(resolved, bundle.fallback(error.message))

    def prepare(self) -> list[File]:
        """Return the files that the device lacks."""
        resolved = self._preflight()
        bundle = self._provider.prepare(self._context, resolved, self._on_progress)
        try:
            self._require_fit(resolved, bundle)
        except UNSUITED as error:
            if bundle.fallback is None:
                raise
            self._require_fit(resolved, bundle := bundle.fallback(error.message))
        kept = {file.digest for release in self._kept for file in release.manifest.files}
        return list({file.digest: file for file in bundle.files if file.digest not in kept}.values())

    def _can_serve_again(self, release: Release) -> bool:
        return (
            release.manifest.backend == self._target.backend
            and self._policy.accepts(release)
            and self._provider.matches(self._context, release.manifest)
        )

    def _preflight(self) -> ResolvedTarget:
        self._on_progress(Progress("preflight"))
        return self._provider.preflight(self._context, self._target, self._policy, self._on_progress)

    def _require_fit(self, resolved: ResolvedTarget, bundle: ReleaseBundle) -> None:
        client, model = self._context.client, bundle.model
        require_runnable(model.header, resolved.capabilities)
        require_kernels(client, model.files[model.main], str(self._target.backend), self._context.settings)
        self._policy.require(bundle.manifest.check)
        if data := self._provider.options.accuracy.data:
            labelled_data(Path(data), bundle.manifest)

    def _deliver(self, resolved: ResolvedTarget, bundle: ReleaseBundle) -> Deployment:
        context, uploads, active = self._context, self._provider.uploads, self._policy.active
        self._require_fit(resolved, bundle)
        self._on_progress(Progress("asking what the device lacks"))
        old = delta_bases.find(context.home, active.manifest) if active else None
        change = (WeightIndex.of(bundle.manifest, bundle.files), old) if old else None
        upload = replace(uploads.stream(bundle.files), name=self._provider.name, change=change)
        with context.client.staged(upload, lambda *counts: self._on_progress(Progress("sending", *counts))) as sent:
            try:
                activation = self._activate(bundle.manifest)
            except CheckFailedError as error:
                raise CheckFailedError(error.message, hint=f"{bundle.check_hint} {error.hint}".strip()) from error
        uploads.keep_as_base(bundle)
        return self._result(activation, sent, bundle.warnings)

    def _activate(self, manifest: Manifest) -> Activation:
        context, gate = self._context, self._provider.options.accuracy
        accuracy, warnings = require_accuracy(context, manifest, self._policy.active, gate, self._on_progress)
        self._before_switch(manifest)
        self._on_progress(_CHECKING)
        activation = context.client.activate(manifest, context.settings, this_user(), context.rollout, accuracy)
        return replace(activation, warnings=(*warnings, *activation.warnings))

    def _result(self, activation: Activation, sent_bytes: int = 0, warnings: tuple[str, ...] = ()) -> Deployment:
        result, last = to_deployment(activation, sent_bytes), self._provider.finish(self._context, activation.release)
        return replace(result, warnings=tuple(dict.fromkeys([*warnings, *result.warnings, *last])))


def _check_policy(context: DeviceContext, provider: ReleaseProvider, active: Release | None) -> CheckPolicy:
    return CheckPolicy(provider.options.require_check or bool(context.settings.require_check), active)


def _still_serving(client: AgentClient, name: str) -> str:
    with suppress(EdgehaulError):
        for model in client.models():
            if model.name == name and model.state == SERVING:
                return f"Version {model.version} is still serving."
    return ""
