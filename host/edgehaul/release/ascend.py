"""Pushing an ONNX model to an Ascend device: who builds the `.om`, and what the device checks it against."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from edgehaul.check import Reference, make_reference
from edgehaul.check.precision import FLOAT16
from edgehaul.client.agent import AgentClient
from edgehaul.client.transfer.stream import UploadStream
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.ascend.atc import DEVICE, Atc, Chip, choose_atc, choose_soc, host_atc
from edgehaul.compiler.ascend.build import Built, OmJob, build_om
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.targets import Target
from edgehaul.release.model_files import ModelFiles
from edgehaul_core.ascend.atc import CANN_PAGE
from edgehaul_core.ascend.atc_options import DEFAULT_PRECISION, EXACT_PRECISION, INPUT_FILES, AtcOptions
from edgehaul_core.ascend.pairing import Pairing, pair_signatures
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CompileError, UnsupportedModelError, UsageError
from edgehaul_core.formats import ModelHeader, read_header
from edgehaul_core.manifest import File
from edgehaul_core.messages import Capabilities

Load = Callable[[Mapping[File, Path]], UploadStream]
_AIPP_REASON = "the model preprocesses its input (AIPP), which no source does; use --inputs with --expected"


@dataclass(frozen=True)
class OmRelease:
    """`reference` is under the `.om`'s names. A simulator computes from `stand_in`."""

    model: ModelFiles
    stand_in: ModelFiles | None
    report: CompileReport
    reference: Reference


def chip_of(
    client: AgentClient, capabilities: Capabilities, soc: str | None, keep_going: KeepGoing, load: Load = UploadStream
) -> Chip:
    """A simulator has no CANN, so only the host builds for it."""
    on_host, on_device, version = host_atc(keep_going), None, None
    if not capabilities.simulated:
        toolkit = client.builder.toolkit()
        version = toolkit.version
        on_device = Atc(DEVICE, version, partial(_build_on_device, client, load)) if toolkit.has_atc else None
    elif on_host is None:
        raise UnsupportedModelError(
            f"the {capabilities.backend} back end runs .om models, and this host has no atc to build one",
            hint="Push an .om with this file as --source, or this file with --backend cpu. "
            f"atc comes with Huawei's CANN toolkit ({CANN_PAGE}).",
        )
    atc = choose_atc(on_host, on_device, version)
    return Chip(choose_soc(soc, capabilities.soc), atc, capabilities.machine)


def require_ascend(options: CompileOptions, targets: Sequence[Target]) -> None:
    """Refuse options for atc where none of `targets` would use them."""
    if options.atc_flags and not any(target.runs_om for target in targets):
        backends = [str(target.backend) for target in targets]
        raise UsageError(
            f"{', '.join(options.atc_flags)} is for Ascend, and the back end is {', '.join(backends)}",
            hint="Leave it out, or choose an Ascend device.",
        )


def prepare_job(model: Path, options: CompileOptions, basis: dict[str, Any]) -> OmJob:
    """With AIPP, the user's samples are the `.om`'s, so the passes are compared on generated ones."""
    if options.aipp and basis["source"] is not None:
        raise UsageError(f"--source cannot be the reference: {_AIPP_REASON}")
    return OmJob.prepare(model, options, **({} if options.aipp else basis))


def skip_reason(work: OmJob, basis: dict[str, Any]) -> str:
    """Why the device will have nothing to compare with. This is known before atc runs."""
    if work.job.options.aipp:
        return _AIPP_REASON if basis["expected"] is None else ""
    return work.job.reference.skip_reason


def build_release(work: OmJob, chip: Chip, basis: dict[str, Any], folder: Path, cache: Cache | None) -> OmRelease:
    built = build_om(work, chip, folder, cache)
    model = ModelFiles.gather(built.om, "model")
    if work.job.options.aipp:
        reference = make_reference(built.om, **basis)
        reference = replace(reference, skip_reason=skip_reason(work, basis) or reference.skip_reason)
        return OmRelease(model, None, built.report, reference)
    return OmRelease(model, ModelFiles.gather(built.onnx, "source"), built.report, _carried(work, built, model.header))


def precision_hint(options: CompileOptions) -> str:
    """For a model that failed its check on the device."""
    mode = options.precision_mode or DEFAULT_PRECISION
    if mode in (EXACT_PRECISION, "origin"):
        return f"atc built it with --precision-mode {mode}, so float16 is not the cause."
    return f"atc built it with --precision-mode {mode}, which may lose accuracy; try {EXACT_PRECISION}."


def _carried(work: OmJob, built: Built, header: ModelHeader) -> Reference:
    """The source's reference, with the `.om`'s names and types, and the bounds of an NPU's float16."""
    reference, source = work.job.reference, read_header(built.onnx)
    reference = reference.at(reference.precision.at_most(FLOAT16))
    try:
        pairing = pair_signatures(header.inputs, header.outputs, source.inputs, source.outputs)
    except UnsupportedModelError as error:
        raise CompileError(
            f"atc changed the model's interface: {error.message}",
            hint="Build it with `deploy compile`, and push the .om with --inputs and --expected.",
        ) from error
    expected = tuple(map(pairing.from_source, reference.expected))
    bounds = tuple(
        {
            own.name: before[theirs.name].reshaped(old[theirs.name].shape, new[own.name].shape)
            for own, theirs in pairing.outputs
            if theirs.name in before
        }
        for before, old, new in zip(reference.bounds, reference.expected, expected, strict=True)
    )
    inputs = tuple(map(Pairing((), pairing.inputs).from_source, reference.inputs))
    return replace(reference, inputs=inputs, expected=expected, bounds=bounds, evidence=None)


def _build_on_device(client: AgentClient, load: Load, options: AtcOptions, folder: Path) -> Path:
    files = {File.of(folder / name, name): folder / name for name in INPUT_FILES if (folder / name).exists()}
    with client.staged(load(files)):
        client.builder.build(files, options, output := folder / "received.om")
    return output
