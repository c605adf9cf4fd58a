"""The model on which the doctor tries a back end's contract, and what is known of its answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edgehaul.doctor import test_models
from edgehaul.samples.generate import Style, generate
from edgehaul_core.backend_specs import BackendSpec
from edgehaul_core.manifest import DEFAULT_RUN_TIMEOUT_S
from edgehaul_core.tensors import Tensors, TensorSpec

_SAMPLES = 4
Keywords = dict[str, Any]
"""The keywords of a push, with its `model`."""


@dataclass(frozen=True)
class Subject:
    """A model that is pushed as it is. Its answers can be compared only with each other."""

    first: Keywords
    has_reference: bool = False
    is_built_in: bool = False
    batched: Keywords = field(default_factory=dict)

    @property
    def second(self) -> Keywords:
        """Another release. Any option makes one."""
        return self.first | {"run_timeout_s": 2 * DEFAULT_RUN_TIMEOUT_S}

    def samples(self, specs: Sequence[TensorSpec], checked: Sequence[Tensors]) -> list[Tensors]:
        """`checked` are the samples of the release's check, whose shapes the model accepts."""
        if len(checked) > 1:
            return list(checked[:_SAMPLES])
        if not checked:
            return []
        shapes = tuple(checked[0][spec.name].shape for spec in specs)
        return [generate(specs, shapes, Style(seed=seed), {}) for seed in range(_SAMPLES)]

    def reference(self, sample: Tensors, *, second: bool = False) -> Tensors | None:
        return None


class _Relu(Subject):
    """For a back end whose format Edgehaul cannot make from ONNX."""

    def samples(self, specs: Sequence[TensorSpec], checked: Sequence[Tensors]) -> list[Tensors]:
        return [{"x": np.roll(test_models.INPUT, shift) * (shift + 2)} for shift in range(_SAMPLES)]

    def reference(self, sample: Tensors, *, second: bool = False) -> Tensors:
        return {"y": np.maximum(sample["x"], 0)}


class _Convolutional(Subject):
    """Its second release has other weights, so that a stale compiled copy shows."""

    @property
    def second(self) -> Keywords:
        return {"model": self.first["model"].with_stem("second")}

    def reference(self, sample: Tensors, *, second: bool = False) -> Tensors:
        from onnx.reference import ReferenceEvaluator

        (x,) = sample.values()
        results: Any = ReferenceEvaluator(test_models.convolutional(seed=int(second))).run(None, {"x": x})
        return {"y": results[0]}


def subject_for(spec: BackendSpec, model: Path | None, folder: Path) -> Subject | None:
    """The user's `model`, or else a built-in one, which is written to `folder`. None if there is none that fits."""
    if model is not None:
        return Subject({"model": model})
    if "onnx" in spec.formats or spec.converter or spec.vendor_compiler:
        for stem, seed, rows in (("first", 0, 1), ("second", 1, 1), ("batched", 0, "rows")):
            (folder / f"{stem}.onnx").write_bytes(test_models.convolutional(seed, rows).SerializeToString())
        random = np.random.default_rng(0)
        inputs = [{"x": random.random(test_models.PICTURE_SHAPE, np.float32)} for _ in range(2 * _SAMPLES)]
        first = {"model": folder / "first.onnx", "inputs": inputs}
        return _Convolutional(first, has_reference=True, is_built_in=True, batched={"model": folder / "batched.onnx"})
    if make := test_models.BY_FORMAT.get(spec.formats[0]):
        content, answer = make()
        (path := folder / f"relu.{spec.formats[0]}").write_bytes(content)
        return _Relu({"model": path, "inputs": {"x": test_models.INPUT}, "expected": {"y": answer}}, has_reference=True)
    return None
