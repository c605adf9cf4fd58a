"""From an ONNX model to an `.rknn`: the graph passes, Rockchip's toolkit, and a comparison in its simulator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgehaul.check import Reference
from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.check.picture_range import assumed_range
from edgehaul.check.precision import FLOAT16
from edgehaul.compiler.cache import Cache, key_of
from edgehaul.compiler.compiler import compile_model, put_in_place, staging
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.report import CALIBRATED_WARNING, INT8_NOT_USED, CompileReport, RknnReport
from edgehaul.compiler.rockchip.interface import build_notes, fixed_shapes, require_interface_kept
from edgehaul.compiler.rockchip.toolkit import RockchipToolkit
from edgehaul.compiler.targets import TARGETS
from edgehaul.samples import fingerprint
from edgehaul_core.comparison import describe_failures
from edgehaul_core.errors import CompileError, UnsupportedModelError
from edgehaul_core.files import sha256_of
from edgehaul_core.formats import ModelHeader, read_header
from edgehaul_core.rockchip import toolkit_job
from edgehaul_core.rockchip.chips import platform_of
from edgehaul_core.rockchip.toolkit_job import CALIBRATION_FILE, ToolkitJob
from edgehaul_core.rockchip.versions import TOOLKIT_VERSION

MAX_OPSET, MAX_IR_VERSION = 19, 9
_MIN_COSINES = (None, 0.999, 0.9999, 0.99999)
_INT8_HOW = "--quantize static and --calibration"


@dataclass(frozen=True)
class RknnJob:
    """`reference` has the bounds of the precision that the NPU will compute in."""

    job: CompileJob
    reference: Reference
    warnings: tuple[str, ...]

    @classmethod
    def prepare(cls, model: Path, options: CompileOptions, **basis: Any) -> RknnJob:
        """`basis` is as for `CompileJob.prepare`."""
        header = read_onnx_header(model, "Only an ONNX, PyTorch or Paddle model can be compiled.")
        _require_options(options, header)
        shapes, warnings = fixed_shapes(header.inputs, options.input_shapes)
        if options.prefer_int8:
            warnings += (f"{INT8_NOT_USED}: an .rknn is quantized only with {_INT8_HOW}",)
        job = CompileJob.prepare(model, replace(options, input_shapes=shapes), **basis)
        precision = job.reference.precision.at_most(FLOAT16)
        if options.quantize:
            precision = precision.after(options.quantize)
        return cls(job, job.reference.at(precision), warnings)

    @property
    def int8(self) -> bool:
        return self.job.options.quantize == "static"


@dataclass(frozen=True)
class BuiltRknn:
    """`onnx` and `calibration` are what the toolkit was given."""

    rknn: Path
    onnx: Path
    calibration: Path | None
    report: CompileReport


def compile_rknn(work: RknnJob, toolkit: RockchipToolkit, output: Path, cache: Cache | None) -> CompileReport:
    with staging(work.job.source, output) as folder:
        built = build_rknn(work, toolkit, folder.absolute(), cache, compare=True)
        put_in_place([built.rknn.rename(folder / output.name)], output)
    return replace(built.report, output=str(output))


def build_rknn(
    work: RknnJob, toolkit: RockchipToolkit, folder: Path, cache: Cache | None, *, compare: bool
) -> BuiltRknn:
    """Works in the temporary `folder`, where the results stay.

    With `compare`, the model must match its source in Rockchip's simulator. While an int8 model does not, the toolkit
    is told to keep more of its layers in float16.
    """
    job, reference, onnx, rknn = work.job, work.reference, folder / "main.onnx", folder / "result.rknn"
    passes = _run_passes(job, onnx, cache)
    source, samples = read_header(onnx), reference.inputs if compare and reference.expected else ()
    calibration = folder / CALIBRATION_FILE if work.int8 else None
    count = toolkit_job.write_calibration(calibration, job.calibration(), source.inputs) if calibration else 0
    assumed = assumed_range(job.header, job.options.calibration, job.images) if work.int8 else None
    for index, sample in enumerate(samples):
        toolkit_job.write_inputs(folder, index, sample, source.inputs)
    given = [onnx, *source.side_files(onnx).values(), *filter(None, [calibration])]
    content = ([sha256_of(path) for path in given], fingerprint(samples) if samples else None)
    asked = ToolkitJob(onnx.name, platform_of(toolkit.soc), CALIBRATION_FILE * work.int8, rknn.name, len(samples))
    for min_cosine in _MIN_COSINES if work.int8 else _MIN_COSINES[:1]:
        notes = build_notes(source, int8=work.int8, min_cosine=min_cosine, assumed=assumed)
        asked = replace(asked, min_cosine=min_cosine, custom_string=notes)
        built = _run_toolkit(toolkit, asked, content, folder, cache, passes)
        header = read_header(rknn)
        require_interface_kept(source, header)
        answers = (toolkit_job.read_outputs(folder, index, header.outputs) for index in range(len(samples)))
        comparison = reference.judge(answers) if samples else ()
        if not (fault := describe_failures(comparison)):
            break
    else:
        raise CompileError(
            f"in Rockchip's simulator the model differs from its source, so nothing was written: {fault}",
            hint=precision_hint(work),
        )
    warnings = [*work.warnings, *passes.warnings, *built.warnings, *([assumed.warning] if assumed else ())]
    precision = "int8" if header.is_quantized() else FLOAT16
    report = replace(
        passes,
        data_file=None,
        size_after_bytes=header.size_bytes,
        rknn=RknnReport(asked.platform, precision, TOOLKIT_VERSION, count, asked.min_cosine),
        skip_reason=reference.skip_reason,
        warnings=(*warnings, *[CALIBRATED_WARNING] * (work.int8 and job.checks_on_calibration)),
        cached=built.cached,
    )
    if samples:
        before = passes.comparison if work.int8 else ()
        report = replace(report, comparison_before=before, comparison=comparison, tolerance=reference.tolerance)
    return BuiltRknn(rknn, onnx, calibration, report)


def precision_hint(work: RknnJob) -> str:
    if work.int8:
        return "It was built in int8. Calibrate on more samples, lower --min-snr-db, or leave out --quantize."
    return "The NPU computes in float16. If the application can bear this error, allow it with --tolerance."


def _require_options(options: CompileOptions, header: ModelHeader) -> None:
    if options.quantize in ("dynamic", "weights"):
        raise UnsupportedModelError(
            f"--quantize {options.quantize} does not apply to an .rknn",
            hint=f"Leave it out for float16, or give {_INT8_HOW} for int8.",
        )
    if options.calibration_ranges != CompileOptions.calibration_ranges:
        raise UnsupportedModelError(
            f"rknn-toolkit2 has no --calibration-ranges {options.calibration_ranges}", hint="Leave it out."
        )
    if options.quantize == "static" and header.is_quantized():
        raise UnsupportedModelError(
            "the model is quantized already, and rknn-toolkit2 keeps its scales", hint="Leave out --quantize."
        )


def _run_passes(job: CompileJob, onnx: Path, cache: Cache | None) -> CompileReport:
    """The model stays in float, because the toolkit quantizes for its own hardware."""
    options = replace(job.options.without_vendor_options(), quantize=None, calibration=None, prefer_int8=False)
    target = TARGETS["rknn"]
    if options.opset is None:
        target = replace(target, max_opsets={"ai.onnx": MAX_OPSET}, max_ir_version=MAX_IR_VERSION)
    return compile_model(job, CompileConfig(options, target), onnx, cache)


def _run_toolkit(
    toolkit: RockchipToolkit,
    asked: ToolkitJob,
    content: tuple[object, object],
    folder: Path,
    cache: Cache | None,
    passes: CompileReport,
) -> CompileReport:
    """Make the model and the answers, or fetch them. The result has the toolkit's own warnings.

    `content` digests the toolkit's files, and then the samples. A build is cached apart from its answers, so that a
    push finds what `compile` has built.
    """
    build = [TOOLKIT_VERSION, asked.platform, asked.custom_string, content[0]]
    entries = {key_of(["rknn", build]): [folder / asked.export]}
    if answers := [toolkit_job.outputs_file(folder, index) for index in range(asked.samples)]:
        entries[key_of(["rknn answers", build, content[1]])] = answers
    found = [cache.fetch(key, files) if cache else None for key, files in entries.items()]
    if found[0] and all(found):
        return found[0]
    report = replace(passes, warnings=toolkit.run(asked, folder), cached=False)
    for (key, files), hit in zip(entries.items(), found, strict=True):
        if cache and not hit:
            cache.store(key, files, report)
    return report
