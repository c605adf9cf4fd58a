"""Turns a model and its options into releases, doing each piece of work once for any number of devices."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgehaul.check import Reference, make_reference
from edgehaul.check.picture_range import read_picture_range
from edgehaul.check.precision import Precision
from edgehaul.client.transfer import delta_bases
from edgehaul.client.transfer.encoder import Encoder
from edgehaul.client.transfer.stream import UploadStream
from edgehaul.common.paths import StrPath
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.compiler import CompileReport
from edgehaul.compiler.ascend.atc import Chip
from edgehaul.compiler.ascend.build import OmJob
from edgehaul.compiler.cache import Cache
from edgehaul.compiler.compiler import compile_model
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.job import CompileJob
from edgehaul.compiler.lineage import LINEAGE_FILE, write_lineage
from edgehaul.compiler.report import INT8_NOT_USED
from edgehaul.compiler.targets import Target
from edgehaul.release import ascend
from edgehaul.release.bundle import WAIVED, ReleaseBundle, portable_report, write_check
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.release.source import ReleaseSource
from edgehaul.release.tuning_metadata import RUN_OPTIONS, TuningMetadata, check_path
from edgehaul.state.home import Home
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.manifest import CheckPlan, File, Manifest


class ReleaseBuilder(ReleaseSource):
    """`for_many` devices, it also keeps the pieces that it has encoded."""

    def __init__(self, path: StrPath, options: PushOptions, home: Home, *, for_many: bool = False) -> None:
        super().__init__(path, options)
        self._home = home
        self._for_many = for_many
        spool = self.work.folder / "spool"
        self._encoder = Encoder(self.work.resources.enter_context(spool.open("w+b", buffering=0)) if for_many else None)

    def job(self) -> CompileJob:
        return self.work.once(
            "job", lambda: CompileJob.prepare(self.onnx_path, self.options.compile, **self._reference_inputs())
        )

    def lineage(self, compiled: ModelFiles) -> dict[File, Path]:
        model = compiled.files[compiled.main]
        write_lineage(self.onnx_path, model, path := model.with_name(LINEAGE_FILE))
        return {File.of(path, LINEAGE_FILE): path}

    def derived(self, path: Path, options: PushOptions) -> ReleaseBuilder:
        """A builder that is closed with this one."""
        return self.work.resources.enter_context(ReleaseBuilder(path, options, self._home, for_many=self._for_many))

    def admits_files(self, manifest: Manifest) -> bool:
        """Whether a release of the same identity may stand for this one. Only a signature fixes the compiled files."""
        return True

    def published_targets(self, backend: str, machine: str) -> list[str]:
        """For releases that were built before, those that suit such a device, in the order to try."""
        return []

    def published_manifest(self, target: Target) -> Manifest | None:
        return None

    def upload_stream(self, files: Mapping[File, Path]) -> UploadStream:
        return UploadStream(files, bwlimit_bytes_per_s=self.options.bwlimit_bytes_per_s, encoder=self._encoder)

    def keep_as_base(self, bundle: ReleaseBundle) -> None:
        """So that the next version can travel as its difference from this one."""
        self.work.shared(
            ("base", bundle.model.main), lambda _: delta_bases.keep(self._home, bundle.manifest, bundle.files)
        )

    def reference(self) -> Reference:
        if self.compiles:
            return self.job().reference
        # This host's int8 may be the one that is wrong, for a model that was tuned on other hardware.
        making = partial(
            make_reference, min_snr_db=self.options.compile.min_snr_db, exact_integers=bool(self.tuning_metadata())
        )
        return self.work.once("reference", lambda: making(self.onnx_path, **self._reference_inputs()))

    def skip_reason(self, *, for_om: bool) -> str:
        """Why the device will have no outputs to compare with, if so. This runs the reference."""
        return ascend.skip_reason(self._om_job(), self._reference_inputs()) if for_om else self.reference().skip_reason

    def build(
        self,
        target: Target,
        simulated: bool,
        on_progress: OnProgress,
        *,
        int8_fault: str = "",
        chip: Chip | None = None,
        offered: Collection[str] = RUN_OPTIONS,
    ) -> ReleaseBundle:
        """The release for one target; with a `chip`, an `.om`. After an `int8_fault`, `--prefer-int8` is set aside."""
        assert target.backend is not None
        model, report, options = self.model(), None, self.options.compile
        lineage: dict[File, Path] = {}
        om, build = None, chip and (chip.soc, chip.machine, chip.atc.place, chip.atc.version)
        if chip:
            on_progress(Progress(f"compiling with atc on the {chip.atc.place}"))
            om = self.work.once(("om", build), partial(self._build_om, chip))
            model, report = om.model, om.report
        elif self.compiles:
            if options.aipp:
                raise UnsupportedModelError(f"the {target.backend} back end cannot preprocess as --aipp says")
            on_progress(Progress("compiling"))
            config = CompileConfig(
                replace(options.without_atc(), prefer_int8=options.prefer_int8 and not int8_fault), target
            ).narrowed()
            model, report = self.work.once((repr(config.target), not int8_fault), lambda: self._compile(config))
            lineage = self.work.once(("lineage", model.main), lambda: self.lineage(model))
            if int8_fault:
                report = replace(report, warnings=(*report.warnings, f"{INT8_NOT_USED}: {int8_fault}"))
        run, tuning = self.run_options(offered), self._tuning()
        metadata = None if report and report.quantization else self.tuning_metadata()
        plan, files = WAIVED, dict[File, Path]()
        if self.options.check:
            reference = om.reference if om else self.reference()
            precision = self._precision(reference.precision, report, metadata).under(run, target.backend)
            writing = partial(self._write_check, reference, precision)
            plan, files = self.work.once(("check", build, precision), writing)
        stand_in = (om.stand_in if om else self._source()) if simulated else None
        files = {**model.files, **(stand_in.files if stand_in else {}), **tuning, **lineage, **files}
        manifest = Manifest(
            name=self.name,
            identity=self.identity(target.backend, chip.soc if chip else None),
            source=self.source_file(),
            backend=target.backend,
            model=model.main.path,
            files=tuple(files),
            options=run,
            check=plan,
            stand_in=stand_in.main.path if stand_in else None,
            compiled=portable_report(report) if report else None,
            targets=tuple(options.targets) or None,
            target=target.name if options.targets else None,
            assumed_range=read_picture_range(model.files[model.main], model.header),
        )
        warnings = self._opened().warnings + self.options.left_out()
        if metadata and plan.generated:
            warnings += (f"{check_path(self.path).name} is missing or does not apply, so no real sample checked this",)
        return ReleaseBundle(manifest, files, model, bool(report and report.quantization), warnings)

    def _precision(self, own: Precision, report: CompileReport | None, metadata: TuningMetadata | None) -> Precision:
        """What the compiler or tuning left a model with, whose `own` precision was that."""
        if report and report.quantization:
            return own.after(report.quantization.method)
        if metadata is None or metadata.min_snr_db is None or own.relative is not None:
            return own
        floor_db = metadata.min_snr_db if self.options.compile.min_snr_db is None else self.options.compile.min_snr_db
        return replace(own, budgeted=True, min_snr_db=floor_db, keeps_decisions=metadata.budget.min_top1 is None)

    def _om_job(self) -> OmJob:
        return self.work.once(
            "om job", lambda: ascend.prepare_job(self.onnx_path, self.options.compile, self._reference_inputs())
        )

    def _build_om(self, chip: Chip) -> ascend.OmRelease:
        folder = self.work.new_folder()
        return ascend.build_release(self._om_job(), chip, self._reference_inputs(), folder, Cache.of(self._home))

    def _compile(self, config: CompileConfig) -> tuple[ModelFiles, CompileReport]:
        output = self.work.new_folder() / "main.onnx"
        report = compile_model(self.job(), config, output, Cache.of(self._home))
        return ModelFiles.gather(output, "model"), report

    def _write_check(self, reference: Reference, precision: Precision) -> tuple[CheckPlan, dict[File, Path]]:
        return write_check(reference.at(precision), self.work.new_folder())
