"""Compiles the user's model into releases, and writes the check that each one carries."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from edgehaul.check import Reference, make_reference
from edgehaul.check.picture_range import read_picture_range
from edgehaul.check.precision import Precision
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler import CompileOptions, CompileReport
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import compile_model
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.formats.onnx_folder import default_name, model_file
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.lineage import LINEAGE_FILE, write_lineage
from edgehaul.compiler.report import INT8_NOT_USED
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul.release import vendors
from edgehaul.release.accuracy_meters import DeviceMeter
from edgehaul.release.build_cache import BuildCache, cached
from edgehaul.release.bundle import WAIVED, ReleaseBundle, portable_report, write_check
from edgehaul.release.converters import converted, converts
from edgehaul.release.device_context import DeviceContext, ResolvedTarget, Toolchain
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PredictionOptions, PushOptions
from edgehaul.release.provider import ReleaseProvider
from edgehaul.release.recipe.check_pictures import write_pictures
from edgehaul.release.recipe.resolve import for_built_model, with_dynamic_aipp
from edgehaul.release.source import ReleaseSource
from edgehaul.release.tuning_metadata import as_tuned
from edgehaul.release.uploads import Uploads
from edgehaul.state.home import Home
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.fallback import UNSUITED, first_that_works
from edgehaul_core.manifest import CheckPlan, File, Manifest, RunOptions
from edgehaul_core.messages import Release
from edgehaul_core.preflight import CheckPolicy, require_honoured, require_runnable
from edgehaul_core.vision.recipe import Recipe

_MAX_PARALLEL_COMPILES = 4
"""Each compilation holds several copies of the model in memory."""


@dataclass(frozen=True)
class ReleaseContents:
    """What a device gets, before it is given a name and an identity. `files` are those beside the model's."""

    model: ModelFiles
    stand_in: ModelFiles | None
    files: dict[File, Path]
    run: RunOptions
    check: CheckPlan
    report: dict[str, Any] | None
    check_hint: str


class ReleaseBuilder(ReleaseProvider):
    """A context manager, because it owns the files in `cache`."""

    def __init__(self, path: StrPath, options: PushOptions, home: Home, *, for_many: bool = False) -> None:
        self.source = ReleaseSource(model_file(Path(path)), options, default_name(Path(path)), home)
        self.name, self.options = self.source.name, options
        self.cache: BuildCache = self.source.cache
        self.uploads = Uploads(self.cache, home, options.bwlimit_bytes_per_s, for_many=for_many)
        self._home = home
        self._compile_slots = threading.Semaphore(_MAX_PARALLEL_COMPILES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cache.close()

    def of_tuned(self, path: Path) -> ReleaseBuilder:
        """The builder for a file that tuning made of this model. That is compiled already, and brings its samples."""
        inputs: dict[str, Any] = dict.fromkeys(["inputs", "expected", "source", "params"])
        compiling = CompileOptions(atc_timeout_s=self.options.compile.atc_timeout_s)
        options = replace(self.options, name=self.name, tune=None, compile=compiling, **inputs)
        return ReleaseBuilder(path, options, self._home)

    def source_file(self) -> File:
        return self.source.file()

    def identity(self) -> str:
        return self.source.identity(self.options.backend or "")

    def targets_for(self, context: DeviceContext) -> list[str]:
        options = self.options
        names = list(options.compile.targets) or [context.backend_for(self.source.model().header, self.source.backend)]
        vendors.require_flags_used(options.compile, [TARGETS[name] for name in names])
        return names

    def matches(self, context: DeviceContext, manifest: Manifest) -> bool:
        backend, soc = manifest.backend, None
        if self.vendor_compiler(backend):
            soc = context.capabilities(backend).soc or self.options.compile.soc
        return not self.source.awaits_tuner_file and manifest.identity == self.source.identity(backend, soc)

    def preflight(
        self, context: DeviceContext, target: Target, policy: CheckPolicy, on_progress: OnProgress
    ) -> ResolvedTarget:
        resolved = self.resolve(context, target)
        if data := self.options.budget_data:
            data.scorer(self.source.recipe())
        if self.options.check:
            on_progress(Progress("computing reference outputs"))
            vendor = self.vendor_compiler(target.backend)
            reason = vendor.skip_reason(self._vendor_job(vendor, None)) if vendor else self._reference().skip_reason
            if reason:
                policy.require(CheckPlan(skip_reason=reason))
        return resolved

    def build(self, context: DeviceContext, resolved: ResolvedTarget, on_progress: OnProgress) -> ReleaseBundle:
        bundle = self.build_for(resolved, on_progress, judge_on=context)
        mismatch = self._hardware_mismatch(context, str(resolved.target.backend))
        return replace(bundle, check_hint=f"Note that {mismatch}. {bundle.check_hint}".strip()) if mismatch else bundle

    def prepare(self, context: DeviceContext, resolved: ResolvedTarget, on_progress: OnProgress) -> ReleaseBundle:
        return self.build_for(resolved, on_progress)

    def finish(self, context: DeviceContext, release: Release) -> list[str]:
        warnings = list(self.options.left_out())
        try:
            self.source.keep_tuner_file(release.description.tuning)
        except OSError as error:
            warnings.append(f"the tuner file {self.options.tuner_file} was not written: {error.strerror}")
        return [*warnings, *filter(None, [self._hardware_mismatch(context, release.manifest.backend)])]

    def first_target(self, context: DeviceContext) -> ResolvedTarget:
        """The first target that the device can run, for work that measures a model and does not serve it."""
        return first_that_works(self.targets_for(context), lambda name: self.resolve(context, TARGETS[name]))[0]

    def vendor_compiler(self, backend: str | None) -> vendors.AnyCompiler | None:
        """The vendor's compiler that builds this model for `backend`, if one does."""
        return vendors.compiler_of(backend) if self.source.compiles else None

    @cached
    def job(self) -> CompileJob:
        return CompileJob.prepare(self.source.onnx_path, self.options.compile, **self.source.reference_inputs())

    def build_for(
        self,
        resolved: ResolvedTarget,
        on_progress: OnProgress,
        int8_fault: str = "",
        judge_on: DeviceContext | None = None,
    ) -> ReleaseBundle:
        """After an `int8_fault`, `--prefer-int8` is set aside.

        Only a budget of labelled data needs a device, `judge_on`. Without one, such a model stays in float.
        """
        contents = self.contents(resolved, on_progress, int8_fault, judge_on)
        if converts(contents.model.header, backend := str(resolved.target.backend)):
            on_progress(Progress(f"converting for {backend}"))
        if not (self.options.compile.prefer_int8 and contents.report and contents.report["quantization"]):
            return self.bundle(resolved, contents)
        fallback = partial(self.build_for, resolved, on_progress)
        try:
            self.converted(contents.model, backend)
        except UNSUITED as error:
            return fallback(error.message)
        return replace(self.bundle(resolved, contents), fallback=fallback)

    def contents(
        self,
        resolved: ResolvedTarget,
        on_progress: OnProgress,
        int8_fault: str = "",
        judge_on: DeviceContext | None = None,
    ) -> ReleaseContents:
        source, backend, capabilities = self.source, str(resolved.target.backend), resolved.capabilities
        model, report, built = source.model(), None, None
        if resolved.toolchain:
            on_progress(Progress(f"compiling with {resolved.toolchain}"))
            built = self.vendor_model(resolved)
            model, report = built.model, built.report
        elif source.compiles:
            model, report = self._compile(resolved, int8_fault, judge_on, on_progress)
        run, check, check_files = source.run_options(capabilities.run_options), WAIVED, dict[File, Path]()
        if self.options.check:
            reference = built.reference if built else self._reference()
            precision = self._precision(reference.precision, report).under(run, backend)

            def write() -> tuple[CheckPlan, dict[File, Path]]:
                held = reference.at(precision)
                return write_check(built.in_own_names(held) if built else held, self.cache.new_folder())

            check, check_files = self.cache.once(("check", resolved.toolchain, precision), write)
        return ReleaseContents(
            model=model,
            stand_in=(built.stand_in if built else source.reference_model()) if capabilities.simulated else None,
            files={**source.tuner_files(), **check_files},
            run=run,
            check=check,
            report=portable_report(report) if report else None,
            check_hint=built.check_hint if built and not capabilities.simulated else "",
        )

    def bundle(self, resolved: ResolvedTarget, contents: ReleaseContents) -> ReleaseBundle:
        """Write the manifest, which gives `contents` the name and the identity of the user's model.

        An ONNX model is converted here, if the back end has a converter.
        """
        backend, targets = str(resolved.target.backend), tuple(self.options.compile.targets)
        model, stand_in, toolchain = self.converted(contents.model, backend), contents.stand_in, resolved.toolchain
        compiled = contents.model.files[contents.model.main]
        lineage = self._lineage(compiled) if contents.report and not toolchain else {}
        files = {**model.files, **(stand_in.files if stand_in else {}), **lineage, **contents.files}
        files |= self.source.attachments()
        check = contents.check
        if recipe := self.recipe_for(model):
            pictures, picture_files = self.cache.once(
                ("pictures", model.main), lambda: write_pictures(recipe, model.header, self.cache.new_folder())
            )
            if pictures and not check.waived:
                check, files = replace(check, pictures=pictures), files | picture_files
        manifest = Manifest(
            name=self.name,
            identity=self.source.identity(backend, toolchain.soc if toolchain else None),
            source=self.source.file(),
            backend=backend,
            model=model.main.path,
            files=tuple(files),
            options=contents.run,
            check=check,
            stand_in=stand_in.main.path if stand_in else None,
            compiled=contents.report,
            targets=targets or None,
            target=resolved.target.name if targets else None,
            assumed_range=read_picture_range(compiled, contents.model.header),
            recipe=recipe,
        )
        return ReleaseBundle(manifest, files, model, self.source.warnings(contents.check), contents.check_hint)

    def recipe_for(self, model: ModelFiles) -> Recipe | None:
        """The source's recipe, as it applies to a model that was built from it."""
        recipe = with_dynamic_aipp(self.source.recipe(), model.header, self.options.images)
        asked = self.options.predictions != PredictionOptions()
        return recipe and for_built_model(recipe, self.source.model().header, model.header, asked=asked)

    def vendor_model(self, resolved: ResolvedTarget, precision_mode: str | None = None) -> vendors.VendorModel:
        """For a target that has a toolchain. `precision_mode` replaces that of the options."""
        vendor = self.vendor_compiler(resolved.target.backend)
        assert vendor and resolved.toolchain
        return self._build_with(vendor, resolved.toolchain, precision_mode)

    def compiled_for(self, resolved: ResolvedTarget, on_progress: OnProgress) -> ModelFiles:
        """The ONNX model that a release for that target is made from."""
        return self._compile(resolved, "", None, on_progress)[0]

    def resolve(self, context: DeviceContext, target: Target) -> ResolvedTarget:
        """Raises unless the device has that target, and it takes this model and these options."""
        backend, toolchain = str(target.backend), None
        capabilities = context.capabilities(backend)
        if vendor := self.vendor_compiler(backend):
            device = vendors.BuildDevice(context, backend, self.uploads.stream)
            toolchain = vendor.find_toolchain(self.options.compile, device)
        target, run = target.on(capabilities), self.source.run_options(capabilities.run_options)
        require_honoured(replace(run, tuner_file="asked") if self.options.tuner_file else run, capabilities)
        if not (vendor or converts(self.source.model().header, backend)):
            # The compiler lowers the versions to the device's, so those are judged afterwards.
            lenient = replace(capabilities, max_ir_version=None, max_opsets={})
            require_runnable(self.source.model().header, lenient if self.source.compiles else capabilities)
        return ResolvedTarget(target, capabilities, toolchain)

    def _compile(
        self, resolved: ResolvedTarget, int8_fault: str, judge_on: DeviceContext | None, on_progress: OnProgress
    ) -> tuple[ModelFiles, CompileReport]:
        backend, capabilities, job, hardware = str(resolved.target.backend), resolved.capabilities, self.job(), None
        options = vendors.portable_options(self.options.compile, backend)
        data = self.options.budget_data if options.quantizes else None
        if int8_fault or (data and not judge_on):
            options = replace(options, quantize=None, prefer_int8=False)
        elif data and judge_on:
            run, hardware = self.source.run_options(capabilities.run_options), judge_on.hardware_kind(capabilities)
            meter = DeviceMeter(
                judge_on, backend, replace(run, tuner_file=None), self.source.recipe(), data, on_progress
            )
            job = replace(job, judge=self.options.accuracy.judge(meter, judge_on.name))
        config = CompileConfig(options, resolved.target).narrowed()

        def compile_once() -> tuple[ModelFiles, CompileReport]:
            output = self.cache.new_folder() / "main.onnx"
            with self._compile_slots:
                report = compile_model(job, config, output, Cache.of(self._home), on_progress)
            return ModelFiles.gather(output, "model"), report

        on_progress(Progress("compiling"))
        key = ("compiled", repr(config.target), options.quantizes, hardware)
        model, report = self.cache.once(key, compile_once, retry=hardware is not None)
        warnings = (f"{INT8_NOT_USED}: {int8_fault}",) if int8_fault else ()
        return model, replace(report, warnings=report.warnings + warnings)

    def converted(self, model: ModelFiles, backend: str) -> ModelFiles:
        """`model` as that back end loads it."""

        def convert_once() -> ModelFiles:
            with self._compile_slots:
                return converted(model, backend, self.cache.new_folder(), self._home)

        if not converts(model.header, backend):
            return model
        return self.cache.once(("converted", backend, *model.files), convert_once)

    @cached
    def _vendor_job(self, vendor: vendors.AnyCompiler, precision_mode: str | None) -> Any:
        options = as_tuned(self.options.compile, self.source.tuning_metadata())
        options = replace(options, precision_mode=precision_mode or options.precision_mode)
        return vendor.prepare(self.source.onnx_path, options, self.source.reference_inputs())

    @cached
    def _build_with(
        self, vendor: vendors.AnyCompiler, toolchain: Toolchain, precision_mode: str | None
    ) -> vendors.VendorModel:
        with self._compile_slots:
            job = self._vendor_job(vendor, precision_mode)
            return vendor.build(job, toolchain, self.cache.new_folder(), Cache.of(self._home))

    @cached
    def _lineage(self, compiled: Path) -> dict[File, Path]:
        write_lineage(self.source.onnx_path, compiled, path := compiled.with_name(LINEAGE_FILE))
        return {File.of(path, LINEAGE_FILE): path}

    @cached
    def _reference(self) -> Reference:
        source = self.source
        if source.compiles:
            return self.job().reference
        # This host's int8 may be the one that is wrong, for a model that was tuned on other hardware.
        tuned, min_snr_db = bool(source.tuning_metadata()), self.options.compile.min_snr_db
        return make_reference(
            source.onnx_path, min_snr_db=min_snr_db, exact_integers=tuned, **source.reference_inputs()
        )

    def _precision(self, own: Precision, report: CompileReport | None) -> Precision:
        """The precision of a model after the compiler or the tuner, where the source's was `own`."""
        if report and report.quantization:
            after = own.after(report.quantization.method)
            if report.quantization.accuracy and after.budgeted:
                return replace(after, min_snr_db=report.tolerance.min_snr_db, keeps_decisions=False)
            return after
        metadata = self.source.tuning_metadata()
        if metadata is None or metadata.min_snr_db is None or own.relative is not None:
            return own
        floor_db = metadata.min_snr_db if self.options.compile.min_snr_db is None else self.options.compile.min_snr_db
        return replace(own, budgeted=True, min_snr_db=floor_db, keeps_decisions=metadata.budget.keeps_decisions)

    def _hardware_mismatch(self, context: DeviceContext, backend: str) -> str:
        """A warning if the file was tuned for other hardware than this device's. Empty if not, or if unknown."""
        with suppress(EdgehaulError):
            if metadata := self.source.tuning_metadata():
                capabilities = context.capabilities(backend)
                return metadata.mismatch(context.hardware_kind(capabilities), capabilities.run_options)
        return ""
