"""Turns a model and its options into releases, doing each piece of work once for any number of devices."""

from __future__ import annotations

import hashlib
import json
import tempfile
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from edgehaul.checking import Reference, make_reference
from edgehaul.compiling import CompileReport
from edgehaul.compiling.ascend.building import OmJob
from edgehaul.compiling.ascend.tool import Chip
from edgehaul.compiling.cache import Cache
from edgehaul.compiling.compiler import compile_model
from edgehaul.compiling.formats.source import Source, opened
from edgehaul.compiling.goal import Goal
from edgehaul.compiling.job import Job
from edgehaul.compiling.lineage import LINEAGE_FILE, write_lineage
from edgehaul.compiling.report import INT8_NOT_USED
from edgehaul.compiling.targets import Target
from edgehaul.paths import StrPath, optional_path
from edgehaul.progress import OnProgress, Progress
from edgehaul.releasing import ascend
from edgehaul.releasing.model_files import ModelFiles
from edgehaul.releasing.options import PushOptions
from edgehaul.releasing.parcel import WAIVED, Parcel, evidence, write_check
from edgehaul.releasing.stamp import RUN_OPTIONS, Stamp, check_path, read_check, read_stamp
from edgehaul.samples import fingerprint
from edgehaul.sending import earlier
from edgehaul.sending.cargo import Cargo
from edgehaul.sending.encoder import Encoder
from edgehaul.state.home import Home
from edgehaul.state.scratch import scratch_folder
from edgehaul_core.comparison import FLOAT16_TOLERANCE
from edgehaul_core.errors import (
    BusyError,
    CancelledError,
    EdgehaulError,
    NotFoundError,
    UnreachableError,
    UnsupportedModelError,
    UsageError,
)
from edgehaul_core.files import replacing
from edgehaul_core.manifest import CheckPlan, File, Manifest, RunOptions, require_model_name
from edgehaul_core.records import to_data
from edgehaul_core.tensors import Tensors

T = TypeVar("T")
_TUNER_FILE = "tuning/results.json"


class Shipment:
    """A context manager, as it owns the files that it makes. Several threads may use it at once.

    `for_many` devices, it also keeps the pieces that it has encoded.
    """

    def __init__(self, path: StrPath, options: PushOptions, home: Home, *, for_many: bool = False) -> None:
        self.path = Path(path)
        self.options = options
        self.name = self.path.absolute().stem.strip() if options.name is None else options.name
        require_model_name(self.name)
        self._home = home
        self._lock = threading.RLock()
        self._results: dict[Hashable, Any] = {}
        self._turns: dict[Hashable, threading.Lock] = {}
        self._resources = ExitStack()
        self._scratch = self._resources.enter_context(scratch_folder())
        self._for_many = for_many
        spool = self._resources.enter_context((self._scratch / "spool").open("w+b", buffering=0)) if for_many else None
        self._encoder = Encoder(spool)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def readable(self) -> Path:
        """The user's model, or the ONNX that was made of it."""
        return self._opened().path

    def model(self) -> ModelFiles:
        return self._once("model", lambda: ModelFiles.gather(self._opened().path, "model"))

    def source_file(self) -> File:
        return next(iter(self._originals()), None) or replace(self.model().main, path=self.path.name)

    @property
    def compiles(self) -> bool:
        kind = self.model().header.format
        if kind != "onnx" and self.options.compile.rewrites:
            raise UsageError(
                f"{self.path.name} is an .{kind} model, which cannot be compiled again",
                hint="Give those options with its ONNX source.",
            )
        # A tuned model must stay the one that was measured.
        return kind == "onnx" and not self.options.as_is and (self.options.compile.rewrites or not self.stamp())

    def builds_om(self, target: Target) -> bool:
        return target.runs_om and self.compiles

    def stamp(self) -> Stamp | None:
        """What tuning wrote into the model, unless it is to be tuned again."""
        if self.options.tune or self.model().header.format != "onnx":
            return None
        return self._once("stamp", lambda: read_stamp(self.readable))

    def job(self) -> Job:
        return self._once("job", lambda: Job.prepare(self._opened().path, self.options.compile, **self._basis()))

    def lineage(self, compiled: ModelFiles) -> dict[File, Path]:
        model = compiled.files[compiled.main]
        write_lineage(self.readable, model, path := model.with_name(LINEAGE_FILE))
        return {File.of(path, LINEAGE_FILE): path}

    def derived(self, path: Path, options: PushOptions) -> Shipment:
        """A shipment that ends with this one."""
        return self._resources.enter_context(Shipment(path, options, self._home, for_many=self._for_many))

    def shared(self, key: Hashable, make: Callable[[Path], T]) -> T:
        """Long work on one device, in a new folder, for all with that `key`. After a failure the next one tries."""
        with self._turns.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = make(Path(tempfile.mkdtemp(dir=self._scratch)))
        return cast(T, self._results[key])

    def identity(self, backend: str, soc: str | None = None) -> str:
        """Digests the source files and the options; nothing that the compiler or the check produces."""
        facts = {"backend": backend, **({"soc": soc} if soc else {}), **self._once("facts", self._facts)}
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def admits_files(self, manifest: Manifest) -> bool:
        """Whether a release of the same identity may stand for this one. Only a signature fixes the compiled files."""
        return True

    def published_targets(self, backend: str, machine: str) -> list[str]:
        """For releases that were built before, those that suit such a device, in the order to try."""
        return []

    def published_manifest(self, target: Target) -> Manifest | None:
        return None

    def run_options(self, offered: Collection[str] = RUN_OPTIONS) -> RunOptions:
        """The user's, and those of a tuned model's that are `offered`."""
        run = self._asked_run(offered)
        return replace(run, tuner_file=_TUNER_FILE) if self._tuning() else run

    @property
    def awaits_tuning(self) -> bool:
        return self.options.tuner_file is not None and not self._tuning()

    def keep_tuning(self, tuning: str | None) -> None:
        """Write what a device's tuner found to the user's tuner file, if that does not exist yet."""
        path = optional_path(self.options.tuner_file)
        with self._lock:
            if tuning and path and not path.exists():
                with replacing(path) as draft:
                    draft.write_text(tuning, encoding="utf-8")

    def cargo(self, files: Mapping[File, Path]) -> Cargo:
        return Cargo(files, bwlimit_bytes_per_s=self.options.bwlimit_bytes_per_s, encoder=self._encoder)

    def keep_as_base(self, parcel: Parcel) -> None:
        """So that the next version can travel as its difference from this one."""
        self.shared(("base", parcel.model.main), lambda _: earlier.keep(self._home, parcel.manifest, parcel.files))

    def reference(self) -> Reference:
        if self.compiles:
            return self.job().reference
        # This host's int8 may be the one that is wrong, for a model that was tuned on other hardware.
        making = partial(make_reference, min_snr_db=self.options.compile.min_snr_db, exact_integers=bool(self.stamp()))
        return self._once("reference", lambda: making(self._opened().path, **self._basis()))

    def skip_reason(self, *, for_om: bool) -> str:
        """Why the device will have no outputs to compare with, if so. This runs the reference."""
        return ascend.skip_reason(self._om_job(), self._basis()) if for_om else self.reference().skip_reason

    def parcel(
        self,
        target: Target,
        simulated: bool,
        on_progress: OnProgress,
        *,
        int8_fault: str = "",
        chip: Chip | None = None,
        offered: Collection[str] = RUN_OPTIONS,
    ) -> Parcel:
        """The release for one target; with a `chip`, an `.om`. After an `int8_fault`, `--prefer-int8` is set aside."""
        assert target.backend is not None
        model, report, options = self.model(), None, self.options.compile
        lineage: dict[File, Path] = {}
        om, build = None, chip and (chip.soc, chip.machine, chip.atc.place, chip.atc.version)
        if chip:
            on_progress(Progress(f"compiling with atc on the {chip.atc.place}"))
            om = self._once(("om", build), partial(self._build_om, chip))
            model, report = om.model, om.report
        elif self.compiles:
            if options.aipp:
                raise UnsupportedModelError(f"the {target.backend} back end cannot preprocess as --aipp says")
            on_progress(Progress("compiling"))
            goal = Goal(
                replace(options.without_atc(), prefer_int8=options.prefer_int8 and not int8_fault), target
            ).narrowed()
            model, report = self._once((repr(goal.target), not int8_fault), lambda: self._compile(goal))
            lineage = self._once(("lineage", model.main), lambda: self.lineage(model))
            if int8_fault:
                report = replace(report, warnings=(*report.warnings, f"{INT8_NOT_USED}: {int8_fault}"))
        plan, files = self._once(("check", build), lambda: self._check_plan(om.reference if om else None))
        if report and report.quantization and self.options.check:
            plan = replace(plan, tolerance=report.tolerance, generated=plan.generated and not plan.has_reference)
        run, tuning = self.run_options(offered), self._tuning()
        if (run.fp16 or run.fast_math) and self.options.tolerance is None:
            plan = replace(plan, tolerance=replace(plan.tolerance, relative=FLOAT16_TOLERANCE))
        stamp = None if report and report.quantization else self.stamp()
        if stamp and stamp.min_snr_db is not None and self.options.tolerance is None:
            floor_db = stamp.min_snr_db if options.min_snr_db is None else options.min_snr_db
            plan = replace(plan, tolerance=replace(plan.tolerance, min_snr_db=floor_db))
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
            compiled=evidence(report) if report else None,
            targets=tuple(options.targets) or None,
            target=target.name if options.targets else None,
        )
        warnings = self._opened().warnings
        if stamp and plan.generated:
            warnings += (f"{check_path(self.path).name} is missing or does not apply, so no real sample checked this",)
        return Parcel(manifest, files, model, bool(report and report.quantization), warnings)

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A failure is remembered too, so that a hundred devices do not repeat it."""
        with self._lock:
            if key not in self._results:
                try:
                    self._results[key] = make()
                except (UnreachableError, CancelledError, BusyError):
                    raise  # These are about one device, and the next may fare better.
                except EdgehaulError as error:
                    self._results[key] = error
        if isinstance(result := self._results[key], EdgehaulError):
            raise result
        return cast(T, result)

    def _opened(self) -> Source:
        opening = partial(opened, self.path, optional_path(self.options.params))
        return self._once("opened", lambda: self._resources.enter_context(opening()))

    def _tuning(self) -> dict[File, Path]:
        def read() -> dict[File, Path]:
            path = optional_path(self.options.tuner_file)
            if path is None or (not path.exists() and path.parent.is_dir() and "tuner" in self.options.run.demands):
                return {}
            if not path.is_file():
                raise NotFoundError(f"there is no tuner file {path}", hint="With --tuner, a push writes one there.")
            return {File.of(path, _TUNER_FILE): path}

        return self._once("tuning", read)

    def _originals(self) -> list[File]:
        return self._once("originals", lambda: [File.of(path, path.name) for path in self._opened().originals])

    def _om_job(self) -> OmJob:
        return self._once(
            "om job", lambda: ascend.prepare_job(self._opened().path, self.options.compile, self._basis())
        )

    def _build_om(self, chip: Chip) -> ascend.OmRelease:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        return ascend.build_release(self._om_job(), chip, self._basis(), folder, Cache.of(self._home))

    def _basis(self) -> dict[str, Any]:
        """What the reference is made from."""
        given = {name: getattr(self.options, name) for name in ("inputs", "expected", "tolerance", "images")}
        if stored := self._once("stored samples", self._stored_samples):
            given |= {"inputs": stored[0], "expected": None if self.options.source else stored[1]}
        return {"source": optional_path(self.options.source), **given}

    def _stored_samples(self) -> tuple[list[Tensors], list[Tensors]] | None:
        """Those beside a tuned model, where the user gives none and the model stays as it is."""
        options, stamp = self.options, self.stamp()
        applies = options.inputs is None and options.expected is None and not options.compile.rewrites
        return read_check(self.path, stamp) if stamp and applies else None

    def _asked_run(self, offered: Collection[str] = RUN_OPTIONS) -> RunOptions:
        run = stamp.under(self.options.run, offered) if (stamp := self.stamp()) else self.options.run
        return replace(run, fp16=run.fp16 or None, fast_math=run.fast_math or None)

    def _source(self) -> ModelFiles | None:
        source = self.options.source
        return None if source is None else self._once("source", lambda: ModelFiles.gather(Path(source), "source"))

    def _facts(self) -> dict[str, Any]:
        options, source = self.options, self._source()
        originals = [file.digest for file in self._originals()]
        facts = {
            "files": to_data([*(originals or self.model().files), *(source.files if source else ())]),
            "inputs": None if options.inputs is None else fingerprint(options.inputs),
            "expected": None if options.expected is None else fingerprint(options.expected),
            "tolerance": options.tolerance,
            "images": _chosen(options.images) or None,
            "compile": _chosen(options.compile.by_content()),
            "as_is": options.as_is or None,
            "check": options.check,
            "run": _chosen(self._asked_run()) or None,
            "tune": options.tune and to_data(options.tune.by_content()),
            "stored samples": bool(self._once("stored samples", self._stored_samples)) or None,
            "tuning": to_data(list(self._tuning())) or None,
        }
        return {key: value for key, value in facts.items() if value is not None}

    def _compile(self, goal: Goal) -> tuple[ModelFiles, CompileReport]:
        output = Path(tempfile.mkdtemp(dir=self._scratch), "main.onnx")
        report = compile_model(self.job(), goal, output, Cache.of(self._home))
        return ModelFiles.gather(output, "model"), report

    def _check_plan(self, given: Reference | None) -> tuple[CheckPlan, dict[File, Path]]:
        if not self.options.check:
            return WAIVED, {}
        return write_check(given or self.reference(), Path(tempfile.mkdtemp(dir=self._scratch)))


def _chosen(options: Any) -> dict[str, Any]:
    """Only what differs from the defaults, so that a new option leaves earlier identities as they are."""
    defaults = to_data(type(options)())
    return {key: value for key, value in to_data(options).items() if value != defaults.get(key)}
