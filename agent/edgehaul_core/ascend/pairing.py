"""Pairing a model's inputs and outputs with those of the ONNX source that stands in for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Optional

import numpy as np

from edgehaul_core.ascend.aipp import AippSettings, aipp_settings
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats import ModelHeader
from edgehaul_core.tensors import BFLOAT16, Array, Dimension, Tensors, TensorSpec, match_outputs
from edgehaul_core.vision.recipe import ImageOptions

_FLOATS = frozenset(["float16", "float32", "float64"])

Shape = tuple[Dimension, ...]
Pairs = tuple[tuple[TensorSpec, TensorSpec], ...]


@dataclass(frozen=True)
class Pairing:
    """Each pair is the model's tensor and then the source's, in the model's order.

    An input with dynamic `aipp` is paired as the tensor that the chip makes of it.
    """

    inputs: Pairs
    outputs: Pairs
    aipp: tuple[AippSettings, ...] = ()

    def to_source(self, inputs: Tensors) -> dict[str, Array]:
        """The model's inputs, as the source takes them."""
        pictures = [(each.picture.name, each) for each in self.aipp if each.picture.name in inputs]
        inputs = {**inputs, **{name: each.apply(inputs[name]) for name, each in pictures}}
        return {source.name: _converted(inputs[own.name], source) for own, source in self.inputs if own.name in inputs}

    def from_source(self, outputs: Tensors) -> dict[str, Array]:
        """The outputs that the source gave, as the model would give them."""
        return {
            own.name: _converted(outputs[source.name], own) for own, source in self.outputs if source.name in outputs
        }


def pair_signatures(
    model_inputs: Sequence[TensorSpec],
    model_outputs: Sequence[TensorSpec],
    source_inputs: Sequence[TensorSpec],
    source_outputs: Sequence[TensorSpec],
) -> Pairing:
    """Pair the tensors one to one, or raise UnsupportedModelError with both signatures.

    Names pair as in `match_outputs`. Types may differ in float width, and shapes by axes of size 1.
    """
    return Pairing(_pair("inputs", model_inputs, source_inputs), _pair("outputs", model_outputs, source_outputs))


def pair_with_source(
    model: ModelHeader,
    source_inputs: Sequence[TensorSpec],
    source_outputs: Sequence[TensorSpec],
    pictures: Optional[ImageOptions],
) -> Pairing:
    """As `pair_signatures`, and the source also gets what dynamic AIPP makes of its input under `pictures`."""
    # How the chip rounds as it converts YUV is not published, so that cannot be repeated.
    aipp = tuple(each for each in aipp_settings(model, pictures) if not each.picture.is_packed)
    made = {each.picture.name: each.model_input for each in aipp}
    inputs = [made.get(spec.name, spec) for spec in model.inputs]
    return replace(pair_signatures(inputs, model.outputs, source_inputs, source_outputs), aipp=aipp)


def _pair(side: str, model: Sequence[TensorSpec], source: Sequence[TensorSpec]) -> Pairs:
    names = match_outputs([spec.name for spec in model], [spec.name for spec in source]) or {}
    partners = {names[spec.name]: spec for spec in source if spec.name in names}
    pairs = tuple((own, partners[own.name]) for own in model if own.name in partners)
    if len(pairs) == len(model) == len(source) and all(_alike(*pair) for pair in pairs):
        return pairs
    if any(spec.is_packed for spec in model):
        hint = "The model preprocesses its input (AIPP), which no source does. Use --inputs with --expected."
    else:
        hint = "Give --source the ONNX file that this model was built from."
    raise UnsupportedModelError(
        f"the source's {side} ({_listed(source)}) do not match the model's ({_listed(model)})", hint=hint
    )


def _listed(specs: Sequence[TensorSpec]) -> str:
    return "; ".join(map(str, specs)) or "none"


def _alike(own: TensorSpec, source: TensorSpec) -> bool:
    if own.dtype != source.dtype and not {own.dtype, source.dtype} <= {*_FLOATS, BFLOAT16}:
        return False
    shape = own.buffer_shape
    return shape is None or source.shape is None or _aligned(shape, source.shape) is not None


def _converted(array: Array, spec: TensorSpec) -> Array:
    if array.dtype.kind == "f" and spec.dtype in _FLOATS:
        with np.errstate(over="ignore"):
            array = array.astype(spec.dtype, copy=False)
    wanted = spec.buffer_shape
    shape = None if wanted is None else _aligned(array.shape, wanted)
    # A shape that cannot be aligned stays as it is, for the runtime or the comparison to report.
    return array if shape is None else array.reshape([size for size in shape if isinstance(size, int)])


def _aligned(given: Shape, wanted: Shape) -> Optional[Shape]:
    """`given`, with axes of size 1 added or dropped so that it fits `wanted`; None if that cannot be done."""

    @cache
    def rest(i: int, j: int) -> Optional[Shape]:
        more_given, more_wanted = i < len(given), j < len(wanted)
        if not more_given and not more_wanted:
            return ()
        both = more_given and more_wanted and _may_equal(given[i], wanted[j])
        if both and (tail := rest(i + 1, j + 1)) is not None:
            return (given[i], *tail)
        if more_wanted and _may_equal(wanted[j], 1) and (tail := rest(i, j + 1)) is not None:
            return (1, *tail)
        return rest(i + 1, j) if more_given and _may_equal(given[i], 1) else None

    return rest(0, 0)


def _may_equal(one: Dimension, other: Dimension) -> bool:
    return one == other or not isinstance(one, int) or not isinstance(other, int)
