"""A push to one device: preflight, send what is missing, activate."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgehaul.compiling.targets import TARGETS, Target
from edgehaul.deploying import ascend
from edgehaul.deploying.kernels import require_kernels
from edgehaul.deploying.model_files import ModelFiles
from edgehaul.deploying.preference import UNSUITED, first_that_works
from edgehaul.deploying.progress import OnProgress, Progress
from edgehaul.deploying.shipment import Parcel, Shipment
from edgehaul.deploying.site import Site, this_user
from edgehaul.deploying.tuned import tuned_parcel, tuning_mismatch
from edgehaul.reaching.client import AgentClient
from edgehaul_core.comparison import OutputComparison
from edgehaul_core.errors import (
    BackendError,
    CheckFailedError,
    DamagedFileError,
    EdgehaulError,
    NotFoundError,
    UnreachableError,
)
from edgehaul_core.manifest import Manifest
from edgehaul_core.preflight import require_check_kept, require_runnable
from edgehaul_core.reports import SERVING, Activation, Description, History

_CHECKING = Progress("loading and checking on the device")


@dataclass(frozen=True)
class Deployment:
    """What serves after a push or a rollback.

    `check` is passed or skipped, and `check_reason` says why it was skipped. `changed` is false when this very
    release was serving already. `note` qualifies a `simulated` result. `targets` is the order of preference that
    was asked for, and `target` the one in use. `compiled` is the compiler's report, as in the manifest.
    """

    model: str
    version: int
    previous_version: int | None
    changed: bool
    digest: str
    backend: str
    provider: str
    cpu_node_share: float | None
    sent_bytes: int
    check: str
    check_reason: str
    check_samples: int
    check_outputs: tuple[OutputComparison, ...]
    simulated: bool
    note: str
    warnings: tuple[str, ...]
    targets: tuple[str, ...]
    target: str | None
    compiled: dict[str, Any] | None

    @classmethod
    def of(cls, activation: Activation, sent_bytes: int = 0) -> Deployment:
        release = activation.release
        return cls(
            model=release.manifest.name,
            version=release.version,
            previous_version=activation.previous_version,
            changed=activation.changed,
            digest=release.manifest.source.digest,
            backend=release.manifest.backend,
            provider=release.description.provider,
            cpu_node_share=release.description.cpu_node_share,
            sent_bytes=sent_bytes,
            check=release.check.status,
            check_reason=release.check.reason,
            check_samples=release.check.samples,
            check_outputs=release.check.outputs,
            simulated=release.description.simulated,
            note=release.description.note,
            warnings=(*(release.manifest.compiled or {}).get("warnings", ()), *activation.warnings),
            targets=release.manifest.targets or (),
            target=release.manifest.target,
            compiled=release.manifest.compiled,
        )


def push(site: Site, shipment: Shipment, on_progress: OnProgress) -> Deployment:
    """A failure's hint ends with what serves now."""
    try:
        result, passed_over = first_that_works(
            site.targets_for(shipment), lambda target: _push(site, shipment, target, on_progress)
        )
        mismatch = tuning_mismatch(site, shipment, result.backend)
        return replace(result, warnings=(*passed_over, *result.warnings, *filter(None, [mismatch])))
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


def inspect_on(site: Site, path: Path, chosen: str | None) -> Description:
    model = ModelFiles.gather(path, "model")
    backend = site.backend_for(model.header, chosen)
    require_runnable(model.header, site.client.probe(backend, site.settings))
    manifest = Manifest("(inspect)", model.main.digest, model.main, backend, model.main.path, tuple(model.files))
    with site.client.staged(model.files, lambda *_: None):
        return site.client.inspect(manifest, site.settings)


def _push(site: Site, shipment: Shipment, target: Target, on_progress: OnProgress) -> Deployment:
    client, settings, backend = site.client, site.settings, str(target.backend)
    # An .om suits one chip, so that is part of what makes two pushes the same.
    probed = client.probe(backend, settings) if backend in ascend.BACKENDS and shipment.compiles else None
    soc = (probed.soc or shipment.options.compile.soc) if probed else None
    identity, history = shipment.identity(backend, soc), _history(client, shipment.name)
    same = [release for release in history.releases if release.manifest.identity == identity] if history else []
    if same and not shipment.awaits_tuning:
        on_progress(_CHECKING)
        # The whole push below repairs a damaged file, and builds anew an .om that the runtime has outgrown.
        with suppress(DamagedFileError, *[BackendError] * bool(probed)):
            return Deployment.of(client.activate(same[-1].manifest, settings, this_user()))

    on_progress(Progress("preflight"))
    offer = site.preflight(shipment, target, probed)
    simulated = offer.capabilities.simulated
    if shipment.options.check:
        on_progress(Progress("computing reference outputs"))
        if reason := shipment.skip_reason(for_om=offer.chip is not None):
            require_check_kept(history.active if history else None, reason)

    def deliver(parcel: Parcel) -> Deployment:
        require_runnable(parcel.model.header, offer.capabilities)
        require_kernels(client, parcel.files[parcel.model.main], backend, settings)
        with client.staged(parcel.files, lambda *counts: on_progress(Progress("sending", *counts))) as sent_bytes:
            on_progress(_CHECKING)
            activation = client.activate(parcel.manifest, settings, this_user())
        shipment.keep_tuning(activation.release.description.tuning)
        result = Deployment.of(activation, sent_bytes)
        return replace(result, warnings=(*parcel.warnings, *result.warnings))

    if shipment.options.tune:
        return deliver(tuned_parcel(site, offer, shipment, on_progress))
    offered = offer.capabilities.run_options
    parcel = shipment.parcel(offer.target, simulated, on_progress, chip=offer.chip, offered=offered)
    try:
        return deliver(parcel)
    except UNSUITED as error:
        if offer.chip and not simulated and isinstance(error, CheckFailedError):
            hint = f"{ascend.precision_hint(shipment.options.compile)} {error.hint}"
            raise CheckFailedError(error.message, hint=hint) from error
        if not (parcel.quantized and shipment.options.compile.prefer_int8):
            raise
        return deliver(shipment.parcel(offer.target, simulated, on_progress, int8_fault=error.message, offered=offered))


def _history(client: AgentClient, name: str) -> History | None:
    try:
        return client.history(name)
    except NotFoundError:
        return None


def _still_serving(client: AgentClient, name: str) -> str:
    with suppress(EdgehaulError):
        for model in client.models():
            if model.name == name and model.state == SERVING:
                return f"Version {model.version} is still serving."
    return ""
