"""What a model file says of itself."""

from __future__ import annotations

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
