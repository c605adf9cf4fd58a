"""What a model file says of itself."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgehaul_core.tensors import TensorSpec


@dataclass(frozen=True)
class ModelHeader:
    """The facts that every format has. Each format's parser returns a subclass."""

    format: str
    name: str
    size_bytes: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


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
