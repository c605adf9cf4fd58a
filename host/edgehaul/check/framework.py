"""A model in the framework that it was trained in, from which its ONNX form was exported."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from edgehaul_core.formats import ModelHeader
from edgehaul_core.tensors import Tensors


class FrameworkModel(Protocol):
    """It gives the reference outputs in the export's place, so that the check covers the export."""

    path: Path

    def run(self, header: ModelHeader, inputs: Tensors) -> Tensors:
        """Tensors are named as in the export's `header`. Raises InvalidInputError for inputs that the model refuses."""

    def example_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes of the inputs that the model was exported with."""
