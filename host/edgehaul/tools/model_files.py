"""The Python API's functions on model files."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from edgehaul.common.paths import StrPath, optional_path
from edgehaul.common.progress import OnProgress, Progress, silent
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import SUFFIXES, compile_model, require_output
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.formats.source import SourceModel, opened
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.targets import TARGETS, Target, common_to
from edgehaul.device import Device, connector_for
from edgehaul.release import vendors
from edgehaul.release.accuracy_meters import DeviceMeter, score_on_host
from edgehaul.release.converters import converted_suffixes
from edgehaul.release.device_context import DeviceContext
from edgehaul.release.keyword_types import TaskKeywords
from edgehaul.release.keywords import task_options
from edgehaul.release.options import AccuracyGate, PredictionOptions
from edgehaul.release.recipe.resolve import resolve_recipe
from edgehaul.release.recipe.stored import recipe_text, worth_keeping, write_beside
from edgehaul.release.tuning_metadata import as_tuned, read_tuning_metadata
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples, left_out
from edgehaul.samples.labelled.budget import AccuracyJudge
from edgehaul.state.home import Home
from edgehaul.tools.converted_file import compile_converted
from edgehaul_core.ascend.aipp import dynamic_aipp
from edgehaul_core.errors import UsageError
from edgehaul_core.fallback import first_that_works
from edgehaul_core.formats import ModelHeader, read_header
from edgehaul_core.manifest import RunOptions
from edgehaul_core.vision.recipe import Preprocessing, Recipe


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
    on_progress: OnProgress = silent,
    **keywords: Unpack[TaskKeywords],
) -> CompileReport:
    """Write an optimized copy of `model`, unless it answers `inputs` (or generated samples) differently.

    The suffix of `output` picks the format, and the result keeps the model's recipe. A `device` supplies the target,
    its limits and its processor's features, and measures the accuracy on `data`. For an `.om` or an `.rknn` it
    supplies the chip, and for an `.om` also atc, if this host has none.
    """
    (asked, gate), options, path = task_options(keywords), options or CompileOptions(), Path(output)
    vendor = vendors.compiler_for_suffix(path.suffix)
    if gate.labelled and (vendor or not options.quantizes):
        hint = "Leave it out, and measure the result with `deploy push --data`."
        raise UsageError("--data is the budget of --quantize or --prefer-int8, for an .onnx or .ort", hint=hint)
    if converting_for := converted_suffixes().get(path.suffix.lower()):
        if record_tailoring_info or set(options.targets) - {converting_for}:
            hint = "Leave out --target and --record-tailoring-info."
            raise UsageError(f"an {path.suffix} is for the {converting_for} back end alone", hint=hint)
        options = replace(options, targets=(converting_for,))
    options, inputs, _ = gate.with_samples(options, inputs)
    options = options.validated()
    _require_suited(options, vendor, record_tailoring_info)
    context, cache = DeviceContext.of(connector_for(device)) if device else None, Cache.of(Home.from_environment())
    with opened(Path(model), optional_path(params)) as source:
        others = [*converted_suffixes(), *(f".{each.format}" for each in vendors.built_in_compilers())]
        require_output(
            path, (source.path, *source.originals), [path.suffix.lower()] if vendor else [*SUFFIXES, *others]
        )
        recipe = _recipe(Path(model), source, images, asked)
        samples: dict[str, Any] = {
            "inputs": inputs,
            "tolerance": tolerance,
            "images": recipe.pictures if recipe else images,
            "framework": source.framework,
        }
        if vendor:
            if read_header(source.path).format == "onnx":
                options = as_tuned(options, read_tuning_metadata(source.path))
            toolchain = vendor.find_toolchain(options, _build_device(context, vendor, options) if context else None)
            on_progress(Progress(f"compiling with {toolchain}"))
            report, skipped = vendor.compile(source.path, options, samples, toolchain, path, cache), tuple[str, ...]()
            if recipe is None and options.aipp and dynamic_aipp(read_header(path)):
                # A model with several inputs has no recipe, but its AIPP still needs --mean and --std.
                recipe = Recipe(Preprocessing().under(images))
        else:
            target, skipped = _first_target(context, options) if context else (common_to(options.targets), ())
            judge = _judge(gate, recipe, context, target, on_progress)
            on_progress(Progress("computing reference outputs"))
            job = replace(CompileJob.prepare(source.path, options, **samples), judge=judge)
            config = CompileConfig(options, target, recipe=_metadata_text(recipe))
            if converting_for:
                report = compile_converted(job, config, path, Home.from_environment(), on_progress)
            else:
                report = compile_model(job, config, path, cache, on_progress, tailoring=record_tailoring_info)
    warnings = (*skipped, *source.warnings, *left_out(inputs, options.calibration), *report.warnings)
    return replace(report, recipe=recipe, recipe_file=write_beside(path, recipe), warnings=warnings)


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
    with opened(Path(model), optional_path(params)) as source:
        require_output(Path(output), (source.path, *source.originals))
        if recipe := _recipe(Path(model), source, images, PredictionOptions()):
            images, config = recipe.pictures, replace(config, recipe=_metadata_text(recipe))
        job = CompileJob.prepare(
            source.path, config.options, inputs=inputs, tolerance=tolerance, images=images, framework=source.framework
        )
        report = compile_model(job, config, Path(output), Cache.of(Home.from_environment()))
    warnings = (*source.warnings, *left_out(inputs), *report.warnings)
    return replace(report, recipe=recipe, recipe_file=write_beside(Path(output), recipe), warnings=warnings)


def _require_suited(options: CompileOptions, vendor: vendors.AnyCompiler | None, tailoring: bool) -> None:
    unused, owners = vendors.unused_flags(options, [vendor] if vendor else [])
    if unused:
        raise UsageError(
            f"{', '.join(unused)} is for {' or '.join(owner.name for owner in owners)}",
            hint=f"End the output's name in {' or '.join(f'.{owner.format}' for owner in owners)}.",
        )
    if vendor and (tailoring or any(vendors.compiler_of(TARGETS[name].backend) != vendor for name in options.targets)):
        hint = "Leave out --target and --record-tailoring-info."
        raise UsageError(f"an .{vendor.format} is for {vendor.hardware} alone", hint=hint)


def _recipe(model: Path, source: SourceModel, images: ImageOptions, asked: PredictionOptions) -> Recipe | None:
    return resolve_recipe(
        source.path, read_header(source.path), model if source.originals else source.path, images, asked
    )


def _metadata_text(recipe: Recipe | None) -> str | None:
    return recipe_text(kept) if (kept := worth_keeping(recipe)) else None


def _judge(
    gate: AccuracyGate, recipe: Recipe | None, context: DeviceContext | None, target: Target, on_progress: OnProgress
) -> AccuracyJudge[Path] | None:
    if (data := gate.labelled) is None:
        return None
    data.scorer(recipe)
    if context:
        return gate.judge(
            DeviceMeter(context, str(target.backend), RunOptions(), recipe, data, on_progress), context.name
        )
    return gate.judge(lambda path: score_on_host(path, recipe, data), "the host")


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
