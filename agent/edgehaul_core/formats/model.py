"""What a model file says of itself."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Optional

from edgehaul_core.tensors import TensorSpec

if TYPE_CHECKING:
    from edgehaul_core.messages import Capabilities

Facts = Iterator[tuple[str, object]]
"""Labels and values. An empty value is not shown."""
Tables = Iterator[tuple[Sequence[str], Sequence[Sequence[object]]]]
"""Headings and rows. A table with no rows is not shown."""
_MAX_NAMED = 5


@dataclass(frozen=True)
class ModelHeader:
    """The facts that every format has. Each format's parser returns a subclass.

    The methods are the questions that the rest of Edgehaul asks of a format; they are not part of the public API.
    Their defaults suit a single file that a vendor's compiler has built for an NPU.
    """

    format: str
    name: str
    size_bytes: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def require_deployable(self) -> None:
        """Raise UnsupportedModelError if no back end could load the model."""

    def require_fit(self, capabilities: Capabilities) -> None:
        """Raise UnsupportedModelError if a back end that runs this format is certain to refuse this model."""

    def wrong_backend_hint(self) -> str:
        """What to do when the chosen back end does not run this format."""
        return ""

    def chip(self) -> Optional[str]:
        """The chip that the model was built for, if it names one."""
        return None

    def side_files(self, path: Path) -> dict[str, Path]:
        """The files that go with the model at `path`, by their names relative to its folder."""
        return {}

    def require_side_files(self, path: Path) -> None:
        """Raise, before a runtime loads the model at `path`, if it names files that it must not or cannot read."""

    def description_fields(self) -> dict[str, Any]:
        """The format's own fields in the `Description` that a device gives of the model."""
        return {}

    def host_backend(self) -> Optional[str]:
        """The back end with whose runtime the host can compute the expected outputs."""
        return None

    def onnx_operators(self) -> Optional[tuple[str, ...]]:
        """Every operator that the model uses, if they are ONNX's."""
        return None

    def named_operators(self) -> tuple[str, ...]:
        """The operators that the file names, which may be only its custom ones."""
        return ()

    def random_operators(self) -> list[str]:
        return []

    def keeps_state(self) -> bool:
        """Whether an output depends on earlier runs. A seeded generator of random numbers is state too."""
        return bool(self.random_operators())

    def is_quantized(self) -> bool:
        """Whether the model is in QDQ form, computes on integers, or keeps quantized weights."""
        return False

    def output_zero_points(self) -> Optional[dict[str, int]]:
        """Those of the quantized outputs. None means that the host must read the ONNX graph to tell."""
        return {}

    def quantization_steps(self) -> dict[str, tuple[float, int]]:
        """The scale and zero point of each integer input and output that stands for real values, by name."""
        return {}

    def detection_outputs(self, path: Path) -> tuple[str, ...]:
        """The boxes, classes, scores and count of TFLite's SSD post-processing, if the model ends in that."""
        return ()

    def computes_in_float16(self) -> Optional[bool]:
        """An NPU does, whatever types its inputs and outputs have. None is as for `output_zero_points`."""
        return True

    def under_other_names(self) -> Optional[ModelHeader]:
        """This header with the other names that samples may use for its inputs and outputs, if there are any."""
        return None

    def facts(self) -> Facts:
        """What `deploy inspect` shows after the format, name and size."""
        return iter(())

    def tables(self) -> Tables:
        """What `deploy inspect` shows after the inputs and outputs."""
        return iter(())

    def _has_float16_tensors(self) -> bool:
        return any(spec.dtype == "float16" for spec in (*self.inputs, *self.outputs))


@dataclass(frozen=True)
class Weight:
    """A tensor's bytes, at `offset` of the model's file or else of the one that `location` names."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int
    size_bytes: int
    location: str = ""

    @property
    def count(self) -> int:
        return math.prod(self.shape)


def abridged(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
