"""What the user gave: a model's files and the options, each read once, and the identity that they make."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgehaul.common.paths import StrPath, optional_path
from edgehaul.compiler.formats.source import SourceModel, opened
from edgehaul.release.attachments import attached_files
from edgehaul.release.build_cache import BuildCache, cached
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.release.recipe.resolve import resolve_recipe
from edgehaul.release.tuning_metadata import RUN_OPTIONS, TuningMetadata, check_path, read_check, read_tuning_metadata
from edgehaul.state.home import Home
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.files import replacing
from edgehaul_core.manifest import CheckPlan, File, RunOptions, require_model_name
from edgehaul_core.serialization import to_data
from edgehaul_core.tensors import Tensors
from edgehaul_core.vision.recipe import Recipe

_TUNER_FILE = "tuning/results.json"


class ReleaseSource:
    """Threads may share it. It compiles nothing. Its owner closes `cache`."""

    def __init__(self, path: StrPath, options: PushOptions, default_name: str, home: Home) -> None:
        self.path = Path(path)
        self.options = options
        self.name = default_name if options.name is None else options.name
        require_model_name(self.name)
        self.cache = BuildCache()
        self._home = home
        self._tuner_file_lock = threading.Lock()

    @property
    def onnx_path(self) -> Path:
        """The user's model, or the ONNX that was made of it."""
        return self._opened().path

    @cached
    def model(self) -> ModelFiles:
        """Raises UsageError if the options ask to compile a model that is not ONNX."""
        model = ModelFiles.gather(self._opened().path, "model")
        if model.header.format != "onnx" and self.options.compile.rewrites:
            raise UsageError(
                f"{self.path.name} is in the .{model.header.format} format, which cannot be compiled again",
                hint="Give those options with its ONNX source.",
            )
        return model

    @cached
    def reference_model(self) -> ModelFiles | None:
        """The model of `--source`."""
        return None if self.options.source is None else ModelFiles.gather(Path(self.options.source), "source")

    def file(self) -> File:
        return next(iter(self._originals()), None) or replace(self.model().main, path=self.path.name)

    @property
    def compiles(self) -> bool:
        """A tuned model is compiled only on request, so that it stays the one that was measured.

        One that was measured as a vendor's compiler builds it must go through that compiler again.
        """
        is_onnx, options = self.model().header.format == "onnx", self.options
        metadata = self.tuning_metadata()
        tuned_for = BACKENDS.get(metadata.backend) if metadata and metadata.backend else None
        for_vendor = tuned_for is not None and tuned_for.vendor_compiler is not None
        return is_onnx and not options.as_is and (options.compile.rewrites or not metadata or for_vendor)

    @cached
    def tuning_metadata(self) -> TuningMetadata | None:
        """What tuning wrote into the model, unless it is to be tuned again."""
        if self.options.tune or self.model().header.format != "onnx":
            return None
        return read_tuning_metadata(self.onnx_path)

    @property
    def backend(self) -> str | None:
        """The back end that the user names, or else the one that the model was tuned for."""
        if self.options.backend is None and (metadata := self.tuning_metadata()):
            return metadata.backend
        return self.options.backend

    @cached
    def recipe(self) -> Recipe | None:
        options, beside = self.options, self.path if self._opened().originals else self.onnx_path
        return resolve_recipe(
            self.onnx_path,
            self.model().header,
            beside,
            options.images,
            options.predictions,
            optional_path(options.source),
        )

    def identity(self, backend: str, soc: str | None = None) -> str:
        """A digest of the source files and the options, and of nothing that the compiler or the check produces.

        `soc` counts where a vendor's compiler builds the model for one chip.
        """
        facts = {"backend": backend, **({"soc": soc} if soc else {}), **self._identity_fields()}
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def run_options(self, offered: Collection[str]) -> RunOptions:
        """The user's run options, and those of a tuned model that the device has `offered`."""
        run = self._asked_run(offered)
        return replace(run, tuner_file=_TUNER_FILE) if self.tuner_files() else run

    def reference_inputs(self) -> dict[str, Any]:
        """The keywords from which the reference is made."""
        given = {name: getattr(self.options, name) for name in ("inputs", "expected", "tolerance")}
        given["images"] = recipe.pictures if (recipe := self.recipe()) else self.options.images
        if stored := self._stored_samples():
            given |= {"inputs": stored[0], "expected": None if self.options.source else stored[1]}
        return {"source": optional_path(self.options.source), "framework": self._opened().framework, **given}

    def warnings(self, check: CheckPlan) -> tuple[str, ...]:
        warnings = self._opened().warnings + self.options.left_out()
        if self.tuning_metadata() and check.generated:
            warnings += (f"{check_path(self.path).name} is missing or does not apply, so no real sample checked this",)
        return warnings

    @cached
    def tuner_files(self) -> dict[File, Path]:
        """The file of `--tuner-file`, unless this push is to write it."""
        path = optional_path(self.options.tuner_file)
        if path is None or (not path.exists() and path.parent.is_dir() and "tuner" in self.options.run.demands):
            return {}
        if not path.is_file():
            raise NotFoundError(f"there is no tuner file {path}", hint="With --tuner, a push writes one there.")
        return {File.of(path, _TUNER_FILE): path}

    @cached
    def attachments(self) -> dict[File, Path]:
        return attached_files(self.options.attach)

    @property
    def awaits_tuner_file(self) -> bool:
        return self.options.tuner_file is not None and not self.tuner_files()

    def keep_tuner_file(self, results: str | None) -> None:
        """Write what a device's kernel tuner found to the user's tuner file, if that does not exist yet."""
        path = optional_path(self.options.tuner_file)
        with self._tuner_file_lock:
            if results and path and not path.exists():
                with replacing(path) as draft:
                    draft.write_text(results, encoding="utf-8")

    @cached
    def _opened(self) -> SourceModel:
        return self.cache.resources.enter_context(opened(self.path, optional_path(self.options.params), self._home))

    @cached
    def _originals(self) -> list[File]:
        return [File.of(path, path.name) for path in self._opened().originals]

    @cached
    def _stored_samples(self) -> tuple[list[Tensors], list[Tensors]] | None:
        """The samples beside a tuned model. They apply if the user gives none, and its interface stays as it is."""
        options, metadata = self.options, self.tuning_metadata()
        rewrites = replace(options.compile, soc=None, precision_mode=None).rewrites
        applies = options.inputs is None and options.expected is None and not rewrites
        return read_check(self.path, metadata) if metadata and applies else None

    def _asked_run(self, offered: Collection[str]) -> RunOptions:
        run = metadata.under(self.options.run, offered) if (metadata := self.tuning_metadata()) else self.options.run
        return replace(run, fp16=run.fp16 or None, fast_math=run.fast_math or None)

    @cached
    def _identity_fields(self) -> dict[str, Any]:
        model, source = self.model(), self.reference_model()
        data, gate = self.options.budget_data, self.options.accuracy
        originals = [file.digest for file in self._originals()]
        facts = {
            **replace(self.options, run=self._asked_run(RUN_OPTIONS)).identity_fields(),
            "files": to_data([*(originals or model.files), *(source.files if source else ())]),
            "stored samples": bool(self._stored_samples()) or None,
            "recipe": to_data(replace(recipe, taken=())) if (recipe := self.recipe()) else None,
            "attachments": to_data(list(self.attachments())) or None,
            "accuracy budget": data and [data.digest(), gate.min_accuracy, gate.max_drop],
            "tuning": to_data(list(self.tuner_files())) or None,
        }
        return {key: value for key, value in facts.items() if value is not None}
