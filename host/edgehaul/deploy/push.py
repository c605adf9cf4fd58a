"""A push to one device: preflight, send what is missing, activate."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer import delta_bases
from edgehaul.client.transfer.weight_matching import WeightIndex
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.deploy.kernels.report import require_kernels
from edgehaul.deploy.with_tuning import tuned_bundle, tuning_mismatch
from edgehaul.release import ascend
from edgehaul.release.builder import ReleaseBuilder
from edgehaul.release.bundle import ReleaseBundle
from edgehaul.release.device_context import DeviceContext, ResolvedTarget, this_user
from edgehaul.release.fallback import UNSUITED, first_that_works
from edgehaul.release.options import PushOptions
from edgehaul.state.home import Home
from edgehaul_core.errors import (
    BackendError,
    CheckFailedError,
    DamagedFileError,
    EdgehaulError,
    NotFoundError,
    UnreachableError,
    UsageError,
)
from edgehaul_core.manifest import CheckPlan, File, Manifest
from edgehaul_core.messages import LOADING, PASSED, SERVING, Activation, History, Release
from edgehaul_core.preflight import (
    RESERVE_BYTES,
    refuse_skipped_check,
    require_check_kept,
    require_disk,
    require_runnable,
)
from edgehaul_core.registry.address import is_address

_CHECKING = Progress("loading and checking on the device")
Gate = Callable[[Manifest], None]
"""Sees a release whose files are on the device, and raises to keep it from serving."""


def open_release(model: StrPath, options: PushOptions, home: Home, *, for_many: bool = False) -> ReleaseBuilder:
    """Of a file, or of what is published at an `oci://` address."""
    if is_address(model):
        from edgehaul.deploy.from_registry import RegistryRelease  # A file needs no registry client.

        return RegistryRelease(str(model), options, home, for_many=for_many)
    if options.registry.keys or options.registry.plain_http or options.registry.registry_ca:
        raise UsageError("--key, --plain-http and --registry-ca are for an oci:// address", hint="Leave them out.")
    return ReleaseBuilder(model, options, home, for_many=for_many)


def push(
    context: DeviceContext, builder: ReleaseBuilder, on_progress: OnProgress, before_switch: Gate = lambda _: None
) -> Deployment:
    """A failure's hint ends with what serves now."""
    try:
        result, passed_over = first_that_works(
            context.targets_for(builder), lambda target: _push(context, builder, target, on_progress, before_switch)
        )
        warnings = [*passed_over, *result.warnings]
        with suppress(EdgehaulError):  # The new release serves, whatever becomes of this last question.
            warnings += filter(None, [tuning_mismatch(context, builder, result.backend)])
        return replace(result, warnings=tuple(warnings))
    except UnreachableError as error:
        hint = "The device serves either the old release or the checked new one; push again to finish."
        raise UnreachableError(error.message, hint=hint) from error
    except EdgehaulError as error:
        hint = error.hint
        if isinstance(error, CheckFailedError):
            with suppress(EdgehaulError):
                if mismatch := tuning_mismatch(
                    context, builder, str(TARGETS[context.targets_for(builder)[-1]].backend)
                ):
                    hint = f"Note that {mismatch}. {hint}"
        hint = f"{hint} {_still_serving(context.client, builder.name)}".strip()
        raise type(error)(error.message, hint=hint) from error


def prepare(context: DeviceContext, builder: ReleaseBuilder, on_progress: OnProgress) -> None:
    """Compile, and raise what a push is certain to, without sending the model. Tuning is left to the push."""
    history = find_history(context.client, builder.name)

    def attempt(target: Target) -> tuple[File, ...]:
        resolved = _preflight(context, builder, target, history, on_progress)
        if builder.options.tune:
            return tuple(builder.model().files)
        bundle = _bundle(builder, resolved, on_progress)
        if not (bundle.quantized and builder.options.compile.prefer_int8):
            _require_fit(context, resolved, bundle)
        _require_checkable(context, builder, history, bundle.manifest.check)
        return bundle.manifest.files

    files, _ = first_that_works(context.targets_for(builder), attempt)
    kept = {file.digest for release in (history.releases if history else ()) for file in release.manifest.files}
    needed_bytes = sum({file.digest: file.size_bytes for file in files if file.digest not in kept}.values())
    free_bytes = context.client.health().disk_free_bytes
    if free_bytes is not None:
        require_disk(needed_bytes, free_bytes - RESERVE_BYTES)


def is_current(context: DeviceContext, builder: ReleaseBuilder) -> bool:
    """Whether this very push is serving there, for any of its targets. Nothing is changed or compiled."""
    return current_release(context, builder) is not None


def current_release(context: DeviceContext, builder: ReleaseBuilder) -> Release | None:
    history = find_history(context.client, builder.name)
    if history is None or not is_same(context, builder, history.active):
        return None
    serves = any(
        model.name == builder.name and model.state in (SERVING, LOADING) and not model.damaged
        for model in context.client.health().models
    )
    return history.active if serves else None


def is_same(context: DeviceContext, builder: ReleaseBuilder, release: Release) -> bool:
    """Whether a push would find nothing to change in `release`."""
    manifest = release.manifest
    return (
        not builder.awaits_tuning
        and manifest.backend in [TARGETS[name].backend for name in context.targets_for(builder)]
        and release.settings == context.settings
        and (release.check.status == PASSED or not _requires_check(context, builder))
        and manifest.identity == _identity(context, builder, manifest.backend)
        and builder.admits_files(manifest)
    )


def find_history(client: AgentClient, name: str) -> History | None:
    try:
        return client.history(name)
    except NotFoundError:
        return None


def _push(
    context: DeviceContext, builder: ReleaseBuilder, target: Target, on_progress: OnProgress, before_switch: Gate
) -> Deployment:
    client, backend = context.client, str(target.backend)

    def activate(manifest: Manifest) -> Activation:
        before_switch(manifest)
        on_progress(_CHECKING)
        return client.activate(manifest, context.settings, this_user(), context.rollout)

    identity, history = _identity(context, builder, backend), find_history(client, builder.name)
    releases = history.releases if history else ()
    kept = [each.manifest for each in releases if each.check.status == PASSED or not _requires_check(context, builder)]
    same = [manifest for manifest in kept if manifest.identity == identity and builder.admits_files(manifest)]
    if same and not builder.awaits_tuning:
        # The whole push below repairs a damaged file, and builds anew an .om that the runtime has outgrown.
        with suppress(DamagedFileError, *[BackendError] * builder.builds_om(target)):
            result = to_deployment(activate(same[-1]))
            return replace(result, warnings=builder.options.left_out() + result.warnings)

    resolved = _preflight(context, builder, target, history, on_progress)

    def deliver(bundle: ReleaseBundle) -> Deployment:
        _require_fit(context, resolved, bundle)
        _require_checkable(context, builder, history, bundle.manifest.check)
        on_progress(Progress("asking what the device lacks"))
        old = delta_bases.find(context.home, history.active.manifest) if history else None
        change = (WeightIndex.of(bundle.manifest, bundle.files), old) if old else None
        upload = replace(builder.upload_stream(bundle.files), name=builder.name, change=change)
        with client.staged(upload, lambda *counts: on_progress(Progress("sending", *counts))) as sent_bytes:
            activation = activate(bundle.manifest)
        builder.keep_as_base(bundle)
        result = to_deployment(activation, sent_bytes)
        warnings = list(dict.fromkeys([*bundle.warnings, *result.warnings]))
        try:
            builder.keep_tuning(activation.release.description.tuning)
        except OSError as error:
            warnings.append(f"the tuner file {builder.options.tuner_file} was not written: {error.strerror}")
        return replace(result, warnings=tuple(warnings))

    if builder.options.tune:
        return deliver(tuned_bundle(context, resolved, builder, on_progress))
    bundle = _bundle(builder, resolved, on_progress)
    try:
        return deliver(bundle)
    except UNSUITED as error:
        if resolved.chip and not resolved.capabilities.simulated and isinstance(error, CheckFailedError):
            hint = f"{ascend.precision_hint(builder.options.compile)} {error.hint}"
            raise CheckFailedError(error.message, hint=hint) from error
        if not (bundle.quantized and builder.options.compile.prefer_int8):
            raise
        return deliver(_bundle(builder, replace(resolved, chip=None), on_progress, int8_fault=error.message))


def _identity(context: DeviceContext, builder: ReleaseBuilder, backend: str) -> str:
    # An .om suits one chip, so that is part of what makes two pushes the same.
    if builder.builds_om(TARGETS[backend]):
        return builder.identity(backend, context.capabilities(backend).soc or builder.options.compile.soc)
    return builder.identity(backend)


def _preflight(
    context: DeviceContext, builder: ReleaseBuilder, target: Target, history: History | None, on_progress: OnProgress
) -> ResolvedTarget:
    on_progress(Progress("preflight"))
    resolved = context.preflight(builder, target)
    if published := builder.published_manifest(target):
        try:
            _require_checkable(context, builder, history, published.check)
        except CheckFailedError as error:
            otherwise = "" if _requires_check(context, builder) else ", or with --no-check"
            raise CheckFailedError(error.message, hint=f"Publish it with a check{otherwise}.") from error
    elif builder.options.check:
        on_progress(Progress("computing reference outputs"))
        if reason := builder.skip_reason(for_om=resolved.chip is not None):
            _require_checkable(context, builder, history, CheckPlan(skip_reason=reason))
    return resolved


def _requires_check(context: DeviceContext, builder: ReleaseBuilder) -> bool:
    return builder.options.require_check or bool(context.settings.require_check)


def _require_checkable(
    context: DeviceContext, builder: ReleaseBuilder, history: History | None, plan: CheckPlan
) -> None:
    """Refuse a plan that cannot pass, where a check is required or the serving release has passed one."""
    if not plan.can_pass and _requires_check(context, builder):
        refuse_skipped_check(plan.skip_reason)
    if not (plan.can_pass or plan.waived):
        require_check_kept(history.active if history else None, plan.skip_reason)


def _bundle(
    builder: ReleaseBuilder, resolved: ResolvedTarget, on_progress: OnProgress, int8_fault: str = ""
) -> ReleaseBundle:
    simulated, offered = resolved.capabilities.simulated, resolved.capabilities.run_options
    return builder.build(
        resolved.target, simulated, on_progress, int8_fault=int8_fault, chip=resolved.chip, offered=offered
    )


def _require_fit(context: DeviceContext, resolved: ResolvedTarget, bundle: ReleaseBundle) -> None:
    require_runnable(bundle.model.header, resolved.capabilities)
    require_kernels(context.client, bundle.files[bundle.model.main], str(resolved.target.backend), context.settings)


def _still_serving(client: AgentClient, name: str) -> str:
    with suppress(EdgehaulError):
        for model in client.models():
            if model.name == name and model.state == SERVING:
                return f"Version {model.version} is still serving."
    return ""
