"""The Python API's functions on model files."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgehaul.common.paths import StrPath, optional_path
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.ascend.atc import chip_without_device
from edgehaul.compiler.ascend.build import OmJob, compile_om
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import SUFFIXES, compile_model, require_output
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.formats.source import opened
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.targets import TARGETS, common_to
from edgehaul.device import Device, connector_for
from edgehaul.release.device_context import DeviceContext
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples, left_out
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.formats import ModelHeader, read_header


def inspect(model: StrPath, *, params: StrPath | None = None) -> ModelHeader:
    """What a model file is, read with no runtime. The result has further fields for each format."""
    with opened(Path(model), optional_path(params)) as source:
        return read_header(source.path)


def compile(
    model: StrPath,
    output: StrPath,
    options: CompileOptions | None = None,
    *,
    device: Device | None = None,
    inputs: Samples | None = None,
    tolerance: float | None = None,
    images: ImageOptions = PLAIN_IMAGES,
    params: StrPath | None = None,
    record_tailoring_info: bool = False,
) -> CompileReport:
    """Write an optimized copy of `model`, unless it answers `inputs` (or generated samples) differently.

    The suffix of `output` picks the format. A `device` supplies the target, its limits and its processor's features.
    For an `.om` it supplies the chip, and atc if this host has none.
    """
    options = (options or CompileOptions()).validated()
    if Path(output).suffix.lower() == ".om":
        if record_tailoring_info or not all(TARGETS[name].runs_om for name in options.targets):
            raise UsageError("an .om is for Ascend alone", hint="Leave out --target and --record-tailoring-info.")
        with opened(Path(model), optional_path(params)) as source:
            require_output(Path(output), (source.path, *source.originals), [".om"])
            chip = DeviceContext.of(connector_for(device)).chip(options) if device else chip_without_device(options.soc)
            work = OmJob.prepare(source.path, options, inputs=inputs, tolerance=tolerance, images=images)
            require_output(Path(output), work.job.data_files.values(), [".om"])
            report = compile_om(work, chip, Path(output), Cache.of(Home.from_environment()))
        return replace(report, warnings=(*source.warnings, *left_out(inputs), *report.warnings))
    if options.atc_flags:
        raise UsageError(f"{', '.join(options.atc_flags)} is for atc", hint="End the output's name in .om.")
    context = DeviceContext.of(connector_for(device)) if device else None
    target, passed_over = context.first_target(options) if context else (common_to(options.targets), ())
    goal = CompileConfig(options, target)
    report = _write(model, output, goal, inputs, tolerance, images, params, record_tailoring_info)
    return replace(report, warnings=(*passed_over, *report.warnings))


def convert(
    model: StrPath,
    output: StrPath,
    opset: int,
    *,
    infer_shapes: bool = False,
    inputs: Samples | None = None,
    tolerance: float | None = None,
    images: ImageOptions = PLAIN_IMAGES,
    params: StrPath | None = None,
) -> CompileReport:
    """Like `compile`, but change the opset and nothing else."""
    goal = CompileConfig(CompileOptions(opset=opset).validated(), opset_only=True, infer_shapes=infer_shapes)
    return _write(model, output, goal, inputs, tolerance, images, params, tailoring=False)


def _write(
    model: StrPath,
    output: StrPath,
    goal: CompileConfig,
    inputs: Samples | None,
    tolerance: float | None,
    images: ImageOptions,
    params: StrPath | None,
    tailoring: bool,
) -> CompileReport:
    with opened(Path(model), optional_path(params)) as source:
        require_output(Path(output), (source.path, *source.originals), SUFFIXES + (".om",) * (not goal.opset_only))
        job = CompileJob.prepare(source.path, goal.options, inputs=inputs, tolerance=tolerance, images=images)
        report = compile_model(job, goal, Path(output), Cache.of(Home.from_environment()), tailoring=tailoring)
    unread = left_out(inputs, goal.options.calibration)
    return replace(report, warnings=(*source.warnings, *unread, *report.warnings))
