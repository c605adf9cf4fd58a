"""Huawei's `atc` as a vendor compiler: where the `.om` is built, and what the device checks it against."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from edgehaul.check import Reference, make_reference
from edgehaul.check.precision import FLOAT16
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.ascend.atc import DEVICE, Atc, Chip, chip_without_device, choose_atc, choose_soc, host_atc
from edgehaul.compiler.ascend.build import Built, OmJob, build_om, compile_om
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import require_output
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.vendors import BuildDevice, VendorCompiler, VendorModel
from edgehaul_core.ascend.aipp import aipp_settings
from edgehaul_core.ascend.atc import CANN_PAGE
from edgehaul_core.ascend.atc_options import COARSE_MODES, DEFAULT_PRECISION, EXACT_PRECISION, INPUT_FILES, AtcOptions
from edgehaul_core.ascend.pairing import Pairing, pair_signatures
from edgehaul_core.errors import CompileError, UnsupportedModelError, UsageError
from edgehaul_core.formats import ModelHeader, read_header
from edgehaul_core.manifest import File
from edgehaul_core.tensors import BFLOAT16

_AIPP_REASON = "the model preprocesses its input (AIPP), which no source does; use --inputs with --expected"
_TUNED_MODES = ("allow_mix_precision", "allow_fp32_to_fp16", EXACT_PRECISION, "force_fp32", "mixed_bfloat16")
"""One name for each behaviour, from fast to exact as Huawei ranks them. Only some chips have the last."""
Job = tuple[OmJob, dict[str, Any]]
"""The model with its reference, and the keywords from which that was made."""


class AtcCompiler(VendorCompiler[Chip, Job]):
    name, hardware, format = "atc", "Ascend", "om"
    keeps_interface = True

    def precision_modes(self, options: CompileOptions) -> Sequence[str]:
        return () if options.precision_mode else _TUNED_MODES

    def given_flags(self, options: CompileOptions) -> list[str]:
        return [*options.chip_flags, *options.atc_flags]

    def without_options(self, options: CompileOptions, backend: str) -> CompileOptions:
        if options.aipp:
            raise UnsupportedModelError(f"the {backend} back end cannot preprocess as --aipp says")
        return options.without_vendor_options()

    def find_toolchain(self, options: CompileOptions, device: BuildDevice | None) -> Chip:
        """A simulator has no CANN, so only the host builds for it."""
        if device is None:
            return chip_without_device(options.soc)
        capabilities = device.context.capabilities(device.backend)
        on_host, on_device, version = host_atc(device.context.keep_going), None, None
        if not capabilities.simulated:
            toolkit = device.context.client.builder.toolkit()
            version = toolkit.version
            on_device = Atc(DEVICE, version, partial(_build_on_device, device)) if toolkit.has_atc else None
        elif on_host is None:
            raise UnsupportedModelError(
                f"the {capabilities.backend} back end runs .om models, and this host has no atc to build one",
                hint="Push an .om with this file as --source, or this file with --backend cpu. "
                f"atc comes with Huawei's CANN toolkit ({CANN_PAGE}).",
            )
        atc = choose_atc(on_host, on_device, version)
        return Chip(choose_soc(options.soc, capabilities.soc), atc, capabilities.machine)

    def prepare(self, model: Path, options: CompileOptions, reference_inputs: dict[str, Any]) -> Job:
        """With AIPP, the user's samples fit only the `.om`, so the passes are compared on generated ones."""
        if _has_static_aipp(options) and reference_inputs["source"] is not None:
            raise UsageError(f"--source cannot be the reference: {_AIPP_REASON}")
        return OmJob.prepare(model, options, **({} if options.aipp else reference_inputs)), reference_inputs

    def skip_reason(self, job: Job) -> str:
        work, reference_inputs = job
        if work.job.options.aipp:
            return _AIPP_REASON if _has_static_aipp(work.job.options) and reference_inputs["expected"] is None else ""
        return work.job.reference.skip_reason

    def build(self, job: Job, toolchain: Chip, folder: Path, cache: Cache | None) -> VendorModel:
        work, reference_inputs = job
        built, hint = build_om(work, toolchain, folder, cache), _precision_hint(work.job.options)
        model = ModelFiles.gather(built.om, "model")
        aipp = aipp_settings(model.header, None)
        if _has_static_aipp(work.job.options) or any(each.picture.is_packed for each in aipp):
            reference = make_reference(built.om, **reference_inputs)
            if reference_inputs["expected"] is None:
                reference = replace(reference, skip_reason=_AIPP_REASON)
            return VendorModel(model, None, built.report, reference, hint)
        stand_in = ModelFiles.gather(built.onnx, "source")
        floats = BFLOAT16 if work.job.options.precision_mode in COARSE_MODES else FLOAT16
        if aipp:
            source = reference_inputs["source"] or built.onnx
            reference = make_reference(built.om, **{**reference_inputs, "source": source})
            return VendorModel(model, stand_in, built.report, reference.at(reference.precision.at_most(floats)), hint)
        reference = work.job.reference.at(work.job.reference.precision.at_most(floats))
        rename = partial(_in_om_names, _pairing(built, model.header))
        return VendorModel(model, stand_in, built.report, reference, hint, rename)

    def compile(
        self,
        model: Path,
        options: CompileOptions,
        reference_inputs: dict[str, Any],
        toolchain: Chip,
        output: Path,
        cache: Cache | None,
    ) -> CompileReport:
        work = OmJob.prepare(model, options, **reference_inputs)
        require_output(output, work.job.data_files.values(), [".om"])
        return compile_om(work, toolchain, output, cache)


ATC = AtcCompiler()


def _precision_hint(options: CompileOptions) -> str:
    mode = options.precision_mode or DEFAULT_PRECISION
    if mode in (EXACT_PRECISION, "origin"):
        return f"atc built it with --precision-mode {mode}, so float16 is not the cause."
    return f"atc built it with --precision-mode {mode}, which may lose accuracy; try {EXACT_PRECISION}."


def _has_static_aipp(options: CompileOptions) -> bool:
    """Read from the AIPP file, so that a push that cannot be checked is refused before atc's long work."""
    if options.aipp is None:
        return False
    settings = re.sub(r"#.*", "", Path(options.aipp).read_text(encoding="utf-8", errors="replace"))
    return set(re.findall(r"\baipp_mode\s*:\s*(\w+)", settings)) != {"dynamic"}


def _pairing(built: Built, header: ModelHeader) -> Pairing:
    source = read_header(built.onnx)
    try:
        return pair_signatures(header.inputs, header.outputs, source.inputs, source.outputs)
    except UnsupportedModelError as error:
        raise CompileError(
            f"atc changed the model's interface: {error.message}",
            hint="Build it with `deploy compile`, and push the .om with --inputs and --expected.",
        ) from error


def _in_om_names(pairing: Pairing, reference: Reference) -> Reference:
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


def _build_on_device(device: BuildDevice, options: AtcOptions, folder: Path) -> Path:
    files = {File.of(folder / name, name): folder / name for name in INPUT_FILES if (folder / name).exists()}
    client = device.context.client
    with client.staged(device.upload(files)):
        client.builder.build(files, options, output := folder / "received.om")
    return output
