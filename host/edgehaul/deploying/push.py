"""A push to one device: preflight, send what is missing, activate."""

from __future__ import annotations

import getpass
import platform
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgehaul.compiling.ascend.tool import Chip, Wanted, host_atc
from edgehaul.compiling.targets import TARGETS, Target
from edgehaul.deploying import ascend
from edgehaul.deploying.kernels import require_kernels
from edgehaul.deploying.model_files import ModelFiles
from edgehaul.deploying.preference import UNSUITED, first_that_works
from edgehaul.deploying.progress import OnProgress, Progress
from edgehaul.deploying.shipment import Parcel, Shipment
from edgehaul.names import backend_named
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
from edgehaul_core.headers import ModelHeader
from edgehaul_core.manifest import Manifest
from edgehaul_core.preflight import require_check_kept, require_honoured, require_runnable
from edgehaul_core.reports import SERVING, Activation, Description, DeviceSettings, History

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


def push(
    client: AgentClient,
    shipment: Shipment,
    backend: str,
    settings: DeviceSettings,
    on_progress: OnProgress,
    wanted: Wanted = lambda: True,
) -> Deployment:
    """`backend` is the device's own. A failure's hint ends with what serves now. atc runs while it is `wanted`."""
    try:
        options = shipment.options
        targets = options.compile.targets or [backend_for(shipment.model().header, options.backend, backend)]
        ascend.require_ascend(options.compile, [str(TARGETS[name].backend) for name in targets])
        result, passed_over = first_that_works(
            targets, lambda target: _push(client, shipment, target, settings, on_progress, wanted)
        )
        return replace(result, warnings=(*passed_over, *result.warnings))
    except UnreachableError as error:
        hint = "The device serves either the old release or the checked new one; push again to finish."
        raise UnreachableError(error.message, hint=hint) from error
    except EdgehaulError as error:
        raise type(error)(
            error.message, hint=f"{error.hint} {_still_serving(client, shipment.name)}".strip()
        ) from error


def backend_for(header: ModelHeader, chosen: str | None, default: str) -> str:
    if chosen is not None:
        return backend_named(chosen)
    return "litert" if header.format == "tflite" else default


def inspect_on(
    client: AgentClient, path: Path, chosen: str | None, default: str, settings: DeviceSettings
) -> Description:
    model = ModelFiles.gather(path, "model")
    backend = backend_for(model.header, chosen, default)
    require_runnable(model.header, client.probe(backend, settings))
    manifest = Manifest("(inspect)", model.main.digest, model.main, backend, model.main.path, tuple(model.files))
    with client.staged(model.files, lambda *_: None):
        return client.inspect(manifest, settings)


def _push(
    client: AgentClient,
    shipment: Shipment,
    target: Target,
    settings: DeviceSettings,
    on_progress: OnProgress,
    wanted: Wanted,
) -> Deployment:
    assert target.backend is not None
    backend = target.backend
    # An .om suits one chip, so that is part of what makes two pushes the same.
    capabilities = client.probe(backend, settings) if backend in ascend.BACKENDS and shipment.compiles else None
    soc = (capabilities.soc or shipment.options.compile.soc) if capabilities else None
    identity, history = shipment.identity(backend, soc), _history(client, shipment.name)
    same = [release for release in history.releases if release.manifest.identity == identity] if history else []
    if same and not shipment.awaits_tuning:
        on_progress(_CHECKING)
        # The whole push below repairs a damaged file, and builds anew an .om that the runtime has outgrown.
        with suppress(DamagedFileError, *[BackendError] * bool(capabilities)):
            return Deployment.of(client.activate(same[-1].manifest, settings, _pusher()))

    on_progress(Progress("preflight"))
    chip: Chip | None = None
    if capabilities and (backend != ascend.SIMULATOR or host_atc()):
        chip = ascend.chip_of(client, capabilities, shipment.options.compile.soc, wanted)
    capabilities = capabilities or client.probe(backend, settings)
    target, run = target.on(capabilities), shipment.run_options()
    require_honoured(replace(run, tuner_file="asked") if shipment.options.tuner_file else run, capabilities)
    # The compiler lowers the versions to the device's, so those are judged afterwards.
    lenient = replace(capabilities, max_ir_version=None, max_opsets={}) if shipment.compiles else capabilities
    if chip is None:
        require_runnable(shipment.model().header, lenient)
    if shipment.options.check:
        on_progress(Progress("computing reference outputs"))
        if reason := shipment.skip_reason(for_om=chip is not None):
            require_check_kept(history.active if history else None, reason)

    def deliver(parcel: Parcel) -> Deployment:
        require_runnable(parcel.model.header, capabilities)
        require_kernels(client, parcel.files[parcel.model.main], backend, settings)
        with client.staged(parcel.files, lambda *counts: on_progress(Progress("sending", *counts))) as sent_bytes:
            on_progress(_CHECKING)
            activation = client.activate(parcel.manifest, settings, _pusher())
        shipment.keep_tuning(activation.release.description.tuning)
        result = Deployment.of(activation, sent_bytes)
        return replace(result, warnings=(*parcel.warnings, *result.warnings))

    parcel = shipment.parcel(target, capabilities.simulated, on_progress, chip=chip)
    try:
        return deliver(parcel)
    except UNSUITED as error:
        if chip and backend != ascend.SIMULATOR and isinstance(error, CheckFailedError):
            hint = f"{ascend.precision_hint(shipment.options.compile)} {error.hint}"
            raise CheckFailedError(error.message, hint=hint) from error
        if not (parcel.quantized and shipment.options.compile.prefer_int8):
            raise
        return deliver(shipment.parcel(target, capabilities.simulated, on_progress, int8_fault=error.message))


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


def _pusher() -> str:
    try:
        return f"{getpass.getuser()}@{platform.node()}"
    except (KeyError, OSError):  # A container's user may have no name.
        return platform.node()
