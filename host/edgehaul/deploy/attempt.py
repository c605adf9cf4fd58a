"""One model's attempt with one target on one device: preflight, send what is missing, and have it activated."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer import delta_bases
from edgehaul.client.transfer.weight_matching import WeightIndex
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import Target
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.deploy.kernels.report import require_kernels
from edgehaul.performance.accuracy.gate import require_accuracy
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import DeviceContext, ResolvedTarget
from edgehaul.release.provider import ReleaseProvider
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import (
    BackendError,
    CheckFailedError,
    DamagedFileError,
    EdgehaulError,
    NotFoundError,
)
from edgehaul_core.fallback import UNSUITED
from edgehaul_core.formats import ModelHeader
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.messages import Activation, Description, History, PushedModel, Release
from edgehaul_core.preflight import CheckPolicy, chip_warning, require_runnable
from edgehaul_core.tensors import TensorSpec

Gate = Callable[[Manifest], None]
"""Sees a release whose files are on the device, and raises to keep it from serving."""
Activate = Callable[[PushedModel], Activation]
"""Serves a release whose files are on the device. It raises EdgehaulError only for a failure of that release."""


class TargetAttempt:
    def __init__(
        self, context: DeviceContext, provider: ReleaseProvider, target: Target, on_progress: OnProgress
    ) -> None:
        self._context = context
        self._provider = provider
        self._target = target
        self._on_progress = on_progress
        history = find_history(context.client, provider.name)
        self._kept = history.releases if history else ()
        self._policy = check_policy(context, provider, history.active if history else None)

    def push(self, before_switch: Gate, activate: Activate) -> Deployment:
        def serve(manifest: Manifest) -> Activation:
            context, gate = self._context, self._provider.options.accuracy
            accuracy, warnings = require_accuracy(context, manifest, self._policy.active, gate, self._on_progress)
            before_switch(manifest)
            policy = replace(self._provider.options.switch, soaked=context.soaked)
            activation = activate(PushedModel(manifest, accuracy, policy.if_set))
            return replace(activation, warnings=(*warnings, *activation.warnings))

        if same := [release for release in self._kept if self._can_serve_again(release)]:
            manifest = same[-1].manifest
            self._warn_of_changes(same[-1].description)
            try:
                return self._result(serve(manifest))
            except DamagedFileError:
                pass  # The whole push below repairs it.
            except BackendError:
                # A runtime may stop loading what its vendor's compiler built before an upgrade, so that is built anew.
                if not (manifest.compiled and BACKENDS[manifest.backend].vendor_compiler):
                    raise
        resolved = self._preflight()
        bundle = self._provider.build(self._context, resolved, self._on_progress)
        try:
            return self._deliver(bundle, serve)
        except UNSUITED as error:
            if bundle.fallback is None:
                raise
            return self._deliver(bundle.fallback(error.message), serve)

    def prepare(self) -> list[File]:
        """Return the files that the device lacks."""
        resolved = self._preflight()
        bundle = self._provider.prepare(self._context, resolved, self._on_progress)
        try:
            self._require_fit(bundle)
        except UNSUITED as error:
            if bundle.fallback is None:
                raise
            self._require_fit(bundle := bundle.fallback(error.message))
        kept = {file.digest for release in self._kept for file in release.manifest.files}
        return list({file.digest: file for file in bundle.files if file.digest not in kept}.values())

    def _can_serve_again(self, release: Release) -> bool:
        return (
            self._provider.may_use(self._target, release.manifest.backend)
            and self._policy.accepts(release)
            and self._provider.matches(self._context, release.manifest)
        )

    def _warn_of_changes(self, new: Description | ModelHeader) -> None:
        """The result lists every change. This comes early enough to stop the push."""
        if (active := self._policy.active) is None or not new.inputs:
            return
        old, names = active.description, {spec.name for spec in new.outputs}
        lost = [f"the output {spec.name!r} is gone" for spec in old.outputs if spec.name not in names]
        if set(map(_form, old.inputs)) != set(map(_form, new.inputs)):
            lost.insert(0, f"it takes {'; '.join(map(str, new.inputs))} in place of {'; '.join(map(str, old.inputs))}")
        if lost:
            text = f"applications written for version {active.version} may not work with the new release: {lost[0]}"
            self._on_progress(Progress(text, is_warning=True))

    def _preflight(self) -> ResolvedTarget:
        self._on_progress(Progress("preflight"))
        return self._provider.preflight(self._context, self._target, self._policy, self._on_progress)

    def _require_fit(self, bundle: ReleaseBundle) -> None:
        client, model = self._context.client, bundle.model
        require_runnable(model.header, self._context.capabilities(bundle.manifest.backend))
        require_kernels(client, model.files[model.main], bundle.manifest.backend, self._context.settings)
        self._policy.require(bundle.manifest.check)
        if data := self._provider.options.accuracy.labelled:
            data.scorer(bundle.manifest.recipe)

    def _deliver(self, bundle: ReleaseBundle, serve: Callable[[Manifest], Activation]) -> Deployment:
        context, uploads, active = self._context, self._provider.uploads, self._policy.active
        self._require_fit(bundle)
        self._warn_of_changes(bundle.model.header)
        self._on_progress(Progress("asking what the device lacks"))
        old = delta_bases.find(context.home, active.manifest) if active else None
        change = (WeightIndex.of(bundle.manifest, bundle.files), old) if old else None
        upload = replace(uploads.stream(bundle.files), name=self._provider.name, change=change)
        with context.client.staged(upload, lambda *counts: self._on_progress(Progress("sending", *counts))) as sent:
            try:
                activation = serve(bundle.manifest)
            except CheckFailedError as error:
                other_chip = self._chip_warning(bundle.model.header.chip(), bundle.manifest)
                hints = (other_chip and f"Note that {other_chip}.", bundle.check_hint, error.hint)
                raise CheckFailedError(error.message, hint=" ".join(filter(None, hints))) from error
        uploads.keep_as_base(bundle)
        return self._result(activation, sent, bundle.warnings)

    def _result(self, activation: Activation, sent_bytes: int = 0, warnings: tuple[str, ...] = ()) -> Deployment:
        result, last = to_deployment(activation, sent_bytes), self._provider.finish(self._context, activation.release)
        other_chip = self._chip_warning(activation.release.description.soc, activation.release.manifest)
        every = filter(None, [other_chip, *warnings, *result.warnings, *last])
        return replace(result, warnings=tuple(dict.fromkeys(every)))

    def _chip_warning(self, built_for: str | None, manifest: Manifest) -> str:
        """The release may be serving by now, so a probe that fails must not fail the push."""
        if built_for and BACKENDS[manifest.backend].chip_is_related:
            with suppress(EdgehaulError):
                return chip_warning(built_for, self._context.capabilities(manifest.backend))
        return ""


def _form(spec: TensorSpec) -> object:
    return spec.name, spec.dtype, tuple(size if isinstance(size, int) else None for size in spec.shape or ())


def check_policy(context: DeviceContext, provider: ReleaseProvider, active: Release | None) -> CheckPolicy:
    return CheckPolicy(provider.options.require_check or bool(context.settings.require_check), active)


def find_history(client: AgentClient, name: str) -> History | None:
    try:
        return client.history(name)
    except NotFoundError:
        return None
