"""The Python API's functions on model files."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgehaul.common.paths import StrPath, optional_path
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import SUFFIXES, compile_model, require_output
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.formats.source import opened
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.targets import TARGETS, Target, common_to
from edgehaul.device import Device, connector_for
from edgehaul.release import vendors
from edgehaul.release.device_context import DeviceContext
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples, left_out
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.fallback import first_that_works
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
    context = DeviceContext.of(connector_for(device)) if device else None
    if vendor := vendors.compiler_for_suffix(Path(output).suffix):
        if record_tailoring_info or any(
            vendors.compiler_of(TARGETS[name].backend) != vendor for name in options.targets
        ):
            raise UsageError(
                f"an .{vendor.format} is for {vendor.hardware} alone",
                hint="Leave out --target and --record-tailoring-info.",
            )
        with opened(Path(model), optional_path(params)) as source:
            require_output(Path(output), (source.path, *source.originals), [f".{vendor.format}"])
            toolchain = vendor.find_toolchain(options, _build_device(context, vendor, options) if context else None)
            samples = {"inputs": inputs, "tolerance": tolerance, "images": images}
            cache = Cache.of(Home.from_environment())
            report = vendor.compile(source.path, options, samples, toolchain, Path(output), cache)
        return replace(report, warnings=(*source.warnings, *left_out(inputs), *report.warnings))
    for vendor in vendors.built_in_compilers():
        if flags := ", ".join(vendor.given_flags(options)):
            raise UsageError(f"{flags} is for {vendor.name}", hint=f"End the output's name in .{vendor.format}.")
    target, skipped = _first_target(context, options) if context else (common_to(options.targets), ())
    config = CompileConfig(options, target)
    report = _write(model, output, config, inputs, tolerance, images, params, record_tailoring_info)
    return replace(report, warnings=(*skipped, *report.warnings))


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
    config = CompileConfig(CompileOptions(opset=opset).validated(), opset_only=True, infer_shapes=infer_shapes)
    return _write(model, output, config, inputs, tolerance, images, params, tailoring=False)


def _first_target(context: DeviceContext, options: CompileOptions) -> tuple[Target, tuple[str, ...]]:
    """The first of the targets that the device has, and why each earlier one was skipped."""

    def on_device(name: str) -> Target:
        return TARGETS[name].on(context.capabilities(str(TARGETS[name].backend)))

    return first_that_works(options.targets or [context.backend], on_device)


def _build_device(context: DeviceContext, vendor: vendors.AnyCompiler, options: CompileOptions) -> vendors.BuildDevice:
    backend = options.targets[0] if options.targets else context.backend
    if vendors.compiler_of(backend) != vendor:
        raise UsageError(
            f"{context.name} has the {backend} back end, which runs no .{vendor.format}", hint="Give --soc instead."
        )
    return vendors.BuildDevice(context, backend)


def _write(
    model: StrPath,
    output: StrPath,
    config: CompileConfig,
    inputs: Samples | None,
    tolerance: float | None,
    images: ImageOptions,
    params: StrPath | None,
    tailoring: bool,
) -> CompileReport:
    with opened(Path(model), optional_path(params)) as source:
        of_vendors = [] if config.opset_only else [f".{vendor.format}" for vendor in vendors.built_in_compilers()]
        require_output(Path(output), (source.path, *source.originals), [*SUFFIXES, *of_vendors])
        job = CompileJob.prepare(source.path, config.options, inputs=inputs, tolerance=tolerance, images=images)
        report = compile_model(job, config, Path(output), Cache.of(Home.from_environment()), tailoring=tailoring)
    unread = left_out(inputs, config.options.calibration)
    return replace(report, warnings=(*source.warnings, *unread, *report.warnings))
