"""What the user gave: a model's files and the options, each read once, and the identity that they make."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from edgehaul.common.paths import StrPath, optional_path
from edgehaul.compiler.formats.source import SourceModel, opened
from edgehaul.compiler.targets import Target
from edgehaul.release.build_cache import BuildCache
from edgehaul.release.model_files import ModelFiles
from edgehaul.release.options import PushOptions
from edgehaul.release.tuning_metadata import RUN_OPTIONS, TuningMetadata, read_check, read_tuning_metadata
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.files import replacing
from edgehaul_core.manifest import File, RunOptions, require_model_name
from edgehaul_core.serialization import to_data
from edgehaul_core.tensors import Tensors

_TUNER_FILE = "tuning/results.json"


class ReleaseSource:
    """A context manager, as it owns the files in `work`. Several threads may use it at once. It compiles nothing."""

    def __init__(self, path: StrPath, options: PushOptions) -> None:
        self.path = Path(path)
        self.options = options
        self.name = self.path.absolute().stem.strip() if options.name is None else options.name
        require_model_name(self.name)
        self.work = BuildCache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.work.close()

    @property
    def onnx_path(self) -> Path:
        """The user's model, or the ONNX that was made of it."""
        return self._opened().path

    def model(self) -> ModelFiles:
        return self.work.once("model", lambda: ModelFiles.gather(self._opened().path, "model"))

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
        return (
            kind == "onnx" and not self.options.as_is and (self.options.compile.rewrites or not self.tuning_metadata())
        )

    def builds_om(self, target: Target) -> bool:
        return target.runs_om and self.compiles

    def tuning_metadata(self) -> TuningMetadata | None:
        """What tuning wrote into the model, unless it is to be tuned again."""
        if self.options.tune or self.model().header.format != "onnx":
            return None
        return self.work.once("stamp", lambda: read_tuning_metadata(self.onnx_path))

    def identity(self, backend: str, soc: str | None = None) -> str:
        """Digests the source files and the options; nothing that the compiler or the check produces."""
        facts = {"backend": backend, **({"soc": soc} if soc else {}), **self.work.once("facts", self._identity_fields)}
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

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
        with self.work.lock:
            if tuning and path and not path.exists():
                with replacing(path) as draft:
                    draft.write_text(tuning, encoding="utf-8")

    def _opened(self) -> SourceModel:
        opening = partial(opened, self.path, optional_path(self.options.params))
        return self.work.once("opened", lambda: self.work.resources.enter_context(opening()))

    def _tuning(self) -> dict[File, Path]:
        def read() -> dict[File, Path]:
            path = optional_path(self.options.tuner_file)
            if path is None or (not path.exists() and path.parent.is_dir() and "tuner" in self.options.run.demands):
                return {}
            if not path.is_file():
                raise NotFoundError(f"there is no tuner file {path}", hint="With --tuner, a push writes one there.")
            return {File.of(path, _TUNER_FILE): path}

        return self.work.once("tuning", read)

    def _originals(self) -> list[File]:
        return self.work.once("originals", lambda: [File.of(path, path.name) for path in self._opened().originals])

    def _reference_inputs(self) -> dict[str, Any]:
        """What the reference is made from."""
        given = {name: getattr(self.options, name) for name in ("inputs", "expected", "tolerance", "images")}
        if stored := self.work.once("stored samples", self._stored_samples):
            given |= {"inputs": stored[0], "expected": None if self.options.source else stored[1]}
        return {"source": optional_path(self.options.source), **given}

    def _stored_samples(self) -> tuple[list[Tensors], list[Tensors]] | None:
        """Those beside a tuned model, where the user gives none and the model stays as it is."""
        options, metadata = self.options, self.tuning_metadata()
        applies = options.inputs is None and options.expected is None and not options.compile.rewrites
        return read_check(self.path, metadata) if metadata and applies else None

    def _asked_run(self, offered: Collection[str] = RUN_OPTIONS) -> RunOptions:
        run = metadata.under(self.options.run, offered) if (metadata := self.tuning_metadata()) else self.options.run
        return replace(run, fp16=run.fp16 or None, fast_math=run.fast_math or None)

    def _source(self) -> ModelFiles | None:
        source = self.options.source
        return None if source is None else self.work.once("source", lambda: ModelFiles.gather(Path(source), "source"))

    def _identity_fields(self) -> dict[str, Any]:
        source, originals = self._source(), [file.digest for file in self._originals()]
        facts = {
            **replace(self.options, run=self._asked_run()).identity_fields(),
            "files": to_data([*(originals or self.model().files), *(source.files if source else ())]),
            "stored samples": bool(self.work.once("stored samples", self._stored_samples)) or None,
            "tuning": to_data(list(self._tuning())) or None,
        }
        return {key: value for key, value in facts.items() if value is not None}
