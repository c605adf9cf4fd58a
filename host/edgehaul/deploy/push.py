"""A push to one device: preflight, send what is missing, activate."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer import delta_bases
from edgehaul.client.transfer.weight_matching import Model
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.deploy.deployment import Deployment, deployment_of
from edgehaul.deploy.kernels.report import require_kernels
from edgehaul.deploy.with_tuning import tuned_parcel, tuning_mismatch
from edgehaul.release import ascend
from edgehaul.release.builder import Shipment
from edgehaul.release.bundle import Parcel
from edgehaul.release.device_context import Offer, Site, this_user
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


def shipment_of(model: StrPath, options: PushOptions, home: Home, *, for_many: bool = False) -> Shipment:
    """Of a file, or of what is published at an `oci://` address."""
    if is_address(model):
        from edgehaul.deploy.from_registry import PublishedShipment  # A file needs no registry client.

        return PublishedShipment(str(model), options, home, for_many=for_many)
    if options.registry.keys or options.registry.plain_http or options.registry.registry_ca:
        raise UsageError("--key, --plain-http and --registry-ca are for an oci:// address", hint="Leave them out.")
    return Shipment(model, options, home, for_many=for_many)


def push(site: Site, shipment: Shipment, on_progress: OnProgress, before_switch: Gate = lambda _: None) -> Deployment:
    """A failure's hint ends with what serves now."""
    try:
        result, passed_over = first_that_works(
            site.targets_for(shipment), lambda target: _push(site, shipment, target, on_progress, before_switch)
        )
        warnings = [*passed_over, *result.warnings]
        with suppress(EdgehaulError):  # The new release serves, whatever becomes of this last question.
            warnings += filter(None, [tuning_mismatch(site, shipment, result.backend)])
        return replace(result, warnings=tuple(warnings))
    except UnreachableError as error:
        hint = "The device serves either the old release or the checked new one; push again to finish."
        raise UnreachableError(error.message, hint=hint) from error
    except EdgehaulError as error:
        hint = error.hint
        if isinstance(error, CheckFailedError):
            with suppress(EdgehaulError):
                if mismatch := tuning_mismatch(site, shipment, str(TARGETS[site.targets_for(shipment)[-1]].backend)):
                    hint = f"Note that {mismatch}. {hint}"
        hint = f"{hint} {_still_serving(site.client, shipment.name)}".strip()
        raise type(error)(error.message, hint=hint) from error


def prepare(site: Site, shipment: Shipment, on_progress: OnProgress) -> None:
    """Compile, and raise what a push is certain to, without sending the model. Tuning is left to the push."""
    history = find_history(site.client, shipment.name)

    def attempt(target: Target) -> tuple[File, ...]:
        offer = _preflight(site, shipment, target, history, on_progress)
        if shipment.options.tune:
            return tuple(shipment.model().files)
        parcel = _parcel(shipment, offer, on_progress)
        if not (parcel.quantized and shipment.options.compile.prefer_int8):
            _require_fit(site, offer, parcel)
        _require_checkable(site, shipment, history, parcel.manifest.check)
        return parcel.manifest.files

    files, _ = first_that_works(site.targets_for(shipment), attempt)
    kept = {file.digest for release in (history.releases if history else ()) for file in release.manifest.files}
    needed_bytes = sum({file.digest: file.size_bytes for file in files if file.digest not in kept}.values())
    free_bytes = site.client.health().disk_free_bytes
    if free_bytes is not None:
        require_disk(needed_bytes, free_bytes - RESERVE_BYTES)


def is_current(site: Site, shipment: Shipment) -> bool:
    """Whether this very push is serving there, for any of its targets. Nothing is changed or compiled."""
    return current_release(site, shipment) is not None


def current_release(site: Site, shipment: Shipment) -> Release | None:
    history = find_history(site.client, shipment.name)
    if history is None or not is_same(site, shipment, history.active):
        return None
    serves = any(
        model.name == shipment.name and model.state in (SERVING, LOADING) and not model.damaged
        for model in site.client.health().models
    )
    return history.active if serves else None


def is_same(site: Site, shipment: Shipment, release: Release) -> bool:
    """Whether a push would find nothing to change in `release`."""
    manifest = release.manifest
    return (
        not shipment.awaits_tuning
        and manifest.backend in [TARGETS[name].backend for name in site.targets_for(shipment)]
        and release.settings == site.settings
        and (release.check.status == PASSED or not _requires_check(site, shipment))
        and manifest.identity == _identity(site, shipment, manifest.backend)
        and shipment.admits_files(manifest)
    )


def find_history(client: AgentClient, name: str) -> History | None:
    try:
        return client.history(name)
    except NotFoundError:
        return None


def _push(site: Site, shipment: Shipment, target: Target, on_progress: OnProgress, before_switch: Gate) -> Deployment:
    client, backend = site.client, str(target.backend)

    def activate(manifest: Manifest) -> Activation:
        before_switch(manifest)
        on_progress(_CHECKING)
        return client.activate(manifest, site.settings, this_user(), site.rollout)

    identity, history = _identity(site, shipment, backend), find_history(client, shipment.name)
    releases = history.releases if history else ()
    kept = [each.manifest for each in releases if each.check.status == PASSED or not _requires_check(site, shipment)]
    same = [manifest for manifest in kept if manifest.identity == identity and shipment.admits_files(manifest)]
    if same and not shipment.awaits_tuning:
        # The whole push below repairs a damaged file, and builds anew an .om that the runtime has outgrown.
        with suppress(DamagedFileError, *[BackendError] * shipment.builds_om(target)):
            result = deployment_of(activate(same[-1]))
            return replace(result, warnings=shipment.options.left_out() + result.warnings)

    offer = _preflight(site, shipment, target, history, on_progress)

    def deliver(parcel: Parcel) -> Deployment:
        _require_fit(site, offer, parcel)
        _require_checkable(site, shipment, history, parcel.manifest.check)
        on_progress(Progress("asking what the device lacks"))
        old = delta_bases.find(site.home, history.active.manifest) if history else None
        change = (Model.of(parcel.manifest, parcel.files), old) if old else None
        cargo = replace(shipment.cargo(parcel.files), name=shipment.name, change=change)
        with client.staged(cargo, lambda *counts: on_progress(Progress("sending", *counts))) as sent_bytes:
            activation = activate(parcel.manifest)
        shipment.keep_as_base(parcel)
        result = deployment_of(activation, sent_bytes)
        warnings = list(dict.fromkeys([*parcel.warnings, *result.warnings]))
        try:
            shipment.keep_tuning(activation.release.description.tuning)
        except OSError as error:
            warnings.append(f"the tuner file {shipment.options.tuner_file} was not written: {error.strerror}")
        return replace(result, warnings=tuple(warnings))

    if shipment.options.tune:
        return deliver(tuned_parcel(site, offer, shipment, on_progress))
    parcel = _parcel(shipment, offer, on_progress)
    try:
        return deliver(parcel)
    except UNSUITED as error:
        if offer.chip and not offer.capabilities.simulated and isinstance(error, CheckFailedError):
            hint = f"{ascend.precision_hint(shipment.options.compile)} {error.hint}"
            raise CheckFailedError(error.message, hint=hint) from error
        if not (parcel.quantized and shipment.options.compile.prefer_int8):
            raise
        return deliver(_parcel(shipment, replace(offer, chip=None), on_progress, int8_fault=error.message))


def _identity(site: Site, shipment: Shipment, backend: str) -> str:
    # An .om suits one chip, so that is part of what makes two pushes the same.
    if shipment.builds_om(TARGETS[backend]):
        return shipment.identity(backend, site.capabilities(backend).soc or shipment.options.compile.soc)
    return shipment.identity(backend)


def _preflight(
    site: Site, shipment: Shipment, target: Target, history: History | None, on_progress: OnProgress
) -> Offer:
    on_progress(Progress("preflight"))
    offer = site.preflight(shipment, target)
    if published := shipment.published_manifest(target):
        try:
            _require_checkable(site, shipment, history, published.check)
        except CheckFailedError as error:
            otherwise = "" if _requires_check(site, shipment) else ", or with --no-check"
            raise CheckFailedError(error.message, hint=f"Publish it with a check{otherwise}.") from error
    elif shipment.options.check:
        on_progress(Progress("computing reference outputs"))
        if reason := shipment.skip_reason(for_om=offer.chip is not None):
            _require_checkable(site, shipment, history, CheckPlan(skip_reason=reason))
    return offer


def _requires_check(site: Site, shipment: Shipment) -> bool:
    return shipment.options.require_check or bool(site.settings.require_check)


def _require_checkable(site: Site, shipment: Shipment, history: History | None, plan: CheckPlan) -> None:
    """Refuse a plan that cannot pass, where a check is required or the serving release has passed one."""
    if not plan.can_pass and _requires_check(site, shipment):
        refuse_skipped_check(plan.skip_reason)
    if not (plan.can_pass or plan.waived):
        require_check_kept(history.active if history else None, plan.skip_reason)


def _parcel(shipment: Shipment, offer: Offer, on_progress: OnProgress, int8_fault: str = "") -> Parcel:
    simulated, offered = offer.capabilities.simulated, offer.capabilities.run_options
    return shipment.parcel(
        offer.target, simulated, on_progress, int8_fault=int8_fault, chip=offer.chip, offered=offered
    )


def _require_fit(site: Site, offer: Offer, parcel: Parcel) -> None:
    require_runnable(parcel.model.header, offer.capabilities)
    require_kernels(site.client, parcel.files[parcel.model.main], str(offer.target.backend), site.settings)


def _still_serving(client: AgentClient, name: str) -> str:
    with suppress(EdgehaulError):
        for model in client.models():
            if model.name == name and model.state == SERVING:
                return f"Version {model.version} is still serving."
    return ""
