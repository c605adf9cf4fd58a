"""Whether a model's answer depends on the runs before it."""

from __future__ import annotations

from edgehaul_core.formats.model import ModelHeader
from edgehaul_core.formats.onnx.header import OnnxHeader
from edgehaul_core.formats.ort_model import OrtHeader
from edgehaul_core.formats.tflite_model import TfliteHeader

RANDOM_OPERATORS = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)


def random_operators(header: ModelHeader) -> list[str]:
    operators = header.operators if isinstance(header, (OnnxHeader, OrtHeader)) else ()
    return [name for name in operators if name in RANDOM_OPERATORS]


def keeps_state(header: ModelHeader) -> bool:
    """A seeded generator of random numbers is state too."""
    return header.stateful if isinstance(header, TfliteHeader) else bool(random_operators(header))
