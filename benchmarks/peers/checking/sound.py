"""Pushing sound builds of a model to real agents, which must refuse none."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import edgehaul
from edgehaul import CompileOptions
from edgehaul.check import make_reference
from edgehaul.check.precision import FLOAT16, FLOAT32
from edgehaul_core.errors import CheckFailedError, CompileError, UnsupportedModelError
from peers.checking import builds
from peers.checking.catching import CHECKED, INT8, Run, allclose, is_wrong, load, outcome, random_input
from peers.checking.models import RealModel

ARM = "arm"
"""The device whose agent runs under emulation."""
_ON_OPENCL = ("UltraFace", "YuNet", "PP-OCR classifier", "MNIST", "VDSR")
_TOO_LARGE_FOR_ARM = ("PP-OCR recognizer", "ResNet-18", "VDSR", "MiniLM")
"""Building kernels and emulating are slow, and tinygrad runs out of memory as it loads FastestDet."""


@dataclass(frozen=True)
class Result:
    """`check` is passed, skipped or refused. `allclose` is the peer's verdict, where the host can run the build."""

    kind: str
    check: str
    allclose: bool | None = None


class Pushes:
    def __init__(self, model: RealModel, folder: Path) -> None:
        self._model, self._folder = model, folder
        self._generated, self._source = make_reference(model.path), load(model.path)

    def results(self) -> Iterator[Result]:
        """A build that cannot be made, or that is not sound, is left out, and named on the standard output."""
        attempts: dict[str, Callable[[], Iterator[Result]]] = {
            "Edgehaul's builds": self._own,
            "ONNX Runtime's float16": self._float16,
            "ONNX Runtime's static int8": lambda: self._int8("static"),
            "ONNX Runtime's dynamic int8": lambda: self._int8("dynamic"),
            "OpenCL": self._on_opencl,
            "emulated ARM": self._on_arm,
        }
        for name, attempt in attempts.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    yield from attempt()
            except (CompileError, UnsupportedModelError, builds.UnsoundError) as error:
                print(f"  {self._model.name}: {name} left out: {str(error)[:150]}", flush=True)

    def _own(self) -> Iterator[Result]:
        model, real = self._model.path, self._model.samples[:CHECKED]
        yield self._pushed("optimized", self._compiled("plain.onnx"), FLOAT32, source=model, compile=False)
        yield self._pushed("`.ort`", self._compiled("plain.ort"), FLOAT32, source=model)
        yield self._pushed("float16", self._compiled("half.onnx", quantize="fp16"), FLOAT16, source=model)
        method = {"quantize": "static", "calibration": self._model.samples[CHECKED:]}
        path = self._compiled("int8.onnx", real, **method)
        yield self._pushed("int8, real samples", path, INT8, source=model, inputs=real)
        yield self._pushed("int8, generated samples", path, None, source=model)

    def _float16(self) -> Iterator[Result]:
        path = builds.float16(self._model, self._folder / "their-half.onnx")
        builds.require_decisions(self._model, path)
        yield self._pushed("float16", path, FLOAT16, source=self._model.path, compile=False)
        reference, run = make_reference(path, source=self._model.path), builds.with_rounded_results(path)
        yield Result("float16, every result rounded", outcome(reference, run), self._peer(run, FLOAT16))

    def _int8(self, method: str) -> Iterator[Result]:
        model, real = self._model, self._model.samples[:CHECKED]
        path = builds.int8(model, self._folder / f"their-{method}.onnx", method)
        if edgehaul.inspect(path).is_quantized():
            builds.require_decisions(model, path)
            moved = is_wrong(load(path), real, map(self._source, real))
            kind = "int8 that moves an output by a tenth" if moved else "int8, real samples"
            yield self._pushed(kind, path, INT8, source=model.path, inputs=real, compile=False)
            yield self._pushed("int8, generated samples", path, None, source=model.path, compile=False)

    def _on_opencl(self) -> Iterator[Result]:
        if self._model.name in _ON_OPENCL:
            yield self._pushed("OpenCL", self._model.path, None, backend="opencl")

    def _on_arm(self) -> Iterator[Result]:
        if self._model.name in _TOO_LARGE_FOR_ARM:
            return
        yield self._pushed("emulated ARM", self._model.path, None, ARM)
        if (path := self._folder / "int8.onnx").exists():
            yield self._pushed("emulated ARM", path, None, ARM)

    def _compiled(self, name: str, inputs: list[dict] | None = None, **options: object) -> Path:
        edgehaul.compile(self._model.path, path := self._folder / name, CompileOptions(**options), inputs=inputs)
        return path

    def _peer(self, run: Run, precision: str) -> bool:
        sample = random_input(self._generated)
        return allclose(run(sample), self._source(sample), precision)

    def _pushed(
        self, kind: str, path: Path, precision: str | None, device: str = "local", **keywords: object
    ) -> Result:
        with edgehaul.connect(device) as target:
            try:
                result = target.push(path, name="model", run_timeout_s=1200, **keywords)
                target.remove("model")
                check, why = result.check, result.check_reason
            except CheckFailedError as error:
                check, why = "refused", error.message
        if check == "refused" or (check == "skipped" and "generated" not in kind):
            print(f"  {self._model.name}: {kind} is {check}: {why[:300]}", flush=True)
        return Result(kind, check, precision and self._peer(load(path), precision))
