"""Turns a model and its options into releases, doing each piece of work once for any number of devices."""

from __future__ import annotations

import hashlib
import json
import tempfile
import threading
from collections.abc import Callable, Hashable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from edgehaul.checking import Reference, make_reference
from edgehaul.compiling import compile_model
from edgehaul.deploying.model_files import ModelFiles
from edgehaul.deploying.options import PushOptions, StrPath
from edgehaul.deploying.progress import OnProgress, Progress
from edgehaul.samples import fingerprint
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.manifest import CheckPlan, File, Manifest, Sample, require_model_name
from edgehaul_core.records import to_data
from edgehaul_core.reports import Capabilities
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import Tensors

T = TypeVar("T")
WAIVED = CheckPlan(waived=True, skip_reason="--no-check was given.")


@dataclass(frozen=True)
class Parcel:
    """A release, and where its files are on the host."""

    manifest: Manifest
    files: dict[File, Path]


class Shipment:
    """A context manager, as it owns the files that it makes. Several threads may use it at once."""

    def __init__(self, path: StrPath, options: PushOptions) -> None:
        self.path = Path(path)
        self.options = options
        self.name = self.path.stem.strip() if options.name is None else options.name
        require_model_name(self.name)
        self._lock = threading.RLock()
        self._results: dict[Hashable, Any] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="edgehaul-", ignore_cleanup_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def model(self) -> ModelFiles:
        return self._once("model", lambda: ModelFiles.gather(self.path, "model"))

    def identity(self, backend: str) -> str:
        """Digests the source files and the options; nothing that the compiler or the check produces."""
        facts = {"backend": backend, **self._once("facts", self._facts)}
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def reference(self) -> Reference:
        options = self.options
        return self._once(
            "reference",
            lambda: make_reference(
                self.path,
                source=None if options.source is None else Path(options.source),
                inputs=options.inputs,
                expected=options.expected,
                tolerance=options.tolerance,
                images=options.images,
            ),
        )

    def parcel(self, capabilities: Capabilities, on_progress: OnProgress) -> Parcel:
        model, compiled = self.model(), None
        source = replace(model.main, path=self.path.name)
        if self.options.compile is not None and model.header.format == "onnx":
            on_progress(Progress("compiling"))
            model, compiled = self._once("compiled", self._compile)
        plan, files = self._once("check", self._check_plan)
        stand_in = self._source() if capabilities.simulated else None
        files = {**model.files, **(stand_in.files if stand_in else {}), **files}
        manifest = Manifest(
            name=self.name,
            identity=self.identity(capabilities.backend),
            source=source,
            backend=capabilities.backend,
            model=model.main.path,
            files=tuple(files),
            options=self.options.run,
            check=plan,
            stand_in=stand_in.main.path if stand_in else None,
            compiled=compiled,
        )
        return Parcel(manifest, files)

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """A failure is remembered too, so that a hundred devices do not repeat it."""
        with self._lock:
            if key not in self._results:
                try:
                    self._results[key] = make()
                except EdgehaulError as error:
                    self._results[key] = error
        if isinstance(result := self._results[key], EdgehaulError):
            raise result
        return cast(T, result)

    def _source(self) -> ModelFiles | None:
        source = self.options.source
        return None if source is None else self._once("source", lambda: ModelFiles.gather(Path(source), "source"))

    def _facts(self) -> dict[str, Any]:
        options, source = self.options, self._source()
        facts = {
            "files": to_data([*self.model().files, *(source.files if source else ())]),
            "inputs": None if options.inputs is None else fingerprint(options.inputs),
            "expected": None if options.expected is None else fingerprint(options.expected),
            "tolerance": options.tolerance,
            "images": _chosen(options.images) or None,
            "compile": None if options.compile is None else _chosen(options.compile),
            "check": options.check,
            "run": _chosen(options.run) or None,
        }
        return {key: value for key, value in facts.items() if value is not None}

    def _compile(self) -> tuple[ModelFiles, dict[str, Any]]:
        assert self.options.compile is not None
        output = Path(self._scratch.name) / "main.onnx"
        report = asdict(compile_model(self.path, output, self.options.compile, self.reference()))
        del report["output"]
        return ModelFiles.gather(output, "model"), json.loads(json.dumps(report))

    def _check_plan(self) -> tuple[CheckPlan, dict[File, Path]]:
        if not self.options.check:
            return WAIVED, {}
        reference, files = self.reference(), {}

        def saved(name: str, tensors: Tensors) -> str:
            write_npz(path := Path(self._scratch.name) / name, tensors)
            files[File.of(path, f"check/{name}")] = path
            return f"check/{name}"

        samples = tuple(
            Sample(
                saved(f"{index}.inputs.npz", inputs),
                saved(f"{index}.expected.npz", reference.expected[index]) if reference.expected else None,
            )
            for index, inputs in enumerate(reference.inputs)
        )
        return CheckPlan(samples, reference.tolerance, reference.generated, skip_reason=reference.skip_reason), files


def _chosen(options: Any) -> dict[str, Any]:
    """Only what differs from the defaults, so that a new option leaves earlier identities as they are."""
    defaults = to_data(type(options)())
    return {key: value for key, value in to_data(options).items() if value != defaults.get(key)}
