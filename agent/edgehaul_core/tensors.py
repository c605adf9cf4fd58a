"""Tensor descriptors, and the rules for what fits them."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Optional, Union

from edgehaul_core.errors import InvalidInputError

# Descriptors travel in every report, and importing NumPy would cost more than most commands do.
if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any

Tensors = Mapping[str, Array]
Dimension = Union[int, str, None]

STRING = "str"
"""The dtype name of text tensors, which are held as object arrays of `str`."""

BFLOAT16 = "bfloat16"
_OPTIONAL = "optional<"

MAX_TENSOR_BYTES = 2**31 - 2**20
"""For all the tensors of one request or answer: a protocol buffer ends at 2 GiB."""

_ITEM_BYTES = {
    "bool": 1,
    **{f"float{bits}": bits // 8 for bits in (16, 32, 64)},
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
NUMERIC_DTYPES = frozenset(_ITEM_BYTES)


@dataclass(frozen=True)
class TensorSpec:
    """One input or output of a model.

    A dimension is a size, a symbolic name, or None when it is free and unnamed. `shape` is None when even
    the rank is unknown. `layout` and `size_bytes` are set where the model file states them.
    """

    name: str
    dtype: str
    shape: Optional[tuple[Dimension, ...]]
    layout: Optional[str] = None
    size_bytes: Optional[int] = None

    def __str__(self) -> str:
        packed = f" as {self.size_bytes} bytes" if self.is_packed else ""
        return f"{self.name}: {self.dtype} {format_shape(self.shape)}{packed}"

    @property
    def is_packed(self) -> bool:
        """Whether the buffer's size differs from the shape's product, as with AIPP's YUV images."""
        if not self.size_bytes or self.shape is None or self.dtype not in NUMERIC_DTYPES:
            return False
        sizes = [size for size in self.shape if isinstance(size, int)]
        if len(sizes) != len(self.shape):
            return False
        return math.prod(sizes) * _ITEM_BYTES[self.dtype] != self.size_bytes

    @property
    def buffer_shape(self) -> Optional[tuple[Dimension, ...]]:
        """A shape of array that fits: the declared one, or a flat one for a packed buffer."""
        if self.size_bytes and self.is_packed:
            return (self.size_bytes // _ITEM_BYTES[self.dtype],)
        return self.shape

    def fits_shape(self, array: Array) -> bool:
        if self.is_packed:
            return array.nbytes == self.size_bytes
        if self.shape is None:
            return True
        return len(self.shape) == array.ndim and all(
            not isinstance(wanted, int) or wanted == given for wanted, given in zip(self.shape, array.shape)
        )


def is_optional(spec: TensorSpec) -> bool:
    """Whether a request may leave the input out. Its dtype is then like `optional<float32>`."""
    return spec.dtype.startswith(_OPTIONAL)


def element_dtype(spec: TensorSpec) -> str:
    return spec.dtype[len(_OPTIONAL) : -1] if is_optional(spec) else spec.dtype


def array_spec(spec: TensorSpec) -> TensorSpec:
    """`spec` with the dtype of the array that holds the tensor, which is float32 for bfloat16."""
    dtype = "float32" if element_dtype(spec) == BFLOAT16 else element_dtype(spec)
    return spec if dtype == spec.dtype else replace(spec, dtype=dtype)


def format_shape(shape: Optional[Sequence[Dimension]]) -> str:
    if shape is None:
        return "[...]"
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def dtype_name(array: Array) -> str:
    return STRING if array.dtype.kind in "OUS" else _name_of(array.dtype)


@cache
def _name_of(dtype: Any) -> str:
    """NumPy spells it out anew each time, in Python, and every request asks several times."""
    return BFLOAT16 if dtype.names == (BFLOAT16,) else str(dtype.name)


def takes_hint(specs: Sequence[TensorSpec]) -> str:
    """The sentence that ends every complaint about inputs."""
    return f"The model takes {'; '.join(map(str, specs)) or 'no inputs'}."


def rejection(reason: str, specs: Sequence[TensorSpec], inputs: Tensors) -> InvalidInputError:
    """The error for `inputs` that fit `specs`, and that the runtime refused all the same."""
    hint = takes_hint(specs)
    for spec in specs:
        shape = spec.shape or ()
        if spec.name in inputs and len(shape) == 4 and sum(not isinstance(size, int) for size in shape[1:]) > 1:
            hint += (
                f" It got {format_shape(inputs[spec.name].shape)} as {spec.name!r}, and may need other sizes, such as "
                "multiples of 32. Resize the sample, or push or compile the ONNX model with --input-shape, "
                "to which pictures are then stretched."
            )
            break
    return InvalidInputError(f"the model rejected its inputs: {reason}", hint=hint)


def specs_named(
    names: Collection[str], specs: Sequence[TensorSpec], others: Sequence[TensorSpec]
) -> Sequence[TensorSpec]:
    """`specs`, unless `names` are all among the `others` under which the model takes its inputs too."""
    if not others or set(names) == {spec.name for spec in specs}:
        return specs
    chosen = {spec.name: spec for spec in others if spec.name in names}
    return list(chosen.values()) if names and len(chosen) == len(names) else specs


def require_names(specs: Sequence[TensorSpec], names: Sequence[str]) -> None:
    """Raise InvalidInputError unless `names` are the inputs' names, of which optional ones may be left out."""
    wanted = [spec.name for spec in specs]
    faults = [f"there is no input named {name!r}" for name in names if name not in wanted]
    faults += [f"input {spec.name!r} is missing" for spec in specs if spec.name not in names and not is_optional(spec)]
    if faults:
        raise InvalidInputError("; ".join(faults), hint=takes_hint(specs))


def require_fit(specs: Sequence[TensorSpec], inputs: Tensors) -> None:
    """Raise InvalidInputError unless `inputs` have exactly the names, types and shapes of `specs`."""
    require_names(specs, list(inputs))
    for spec in (array_spec(spec) for spec in specs if spec.name in inputs):
        array = inputs[spec.name]
        if dtype_name(array) != spec.dtype or not spec.fits_shape(array):
            size = f" ({array.nbytes} bytes)" if spec.size_bytes else ""
            raise InvalidInputError(
                f"input {spec.name!r} is {dtype_name(array)} {format_shape(array.shape)}{size}",
                hint=takes_hint(specs),
            )


def match_outputs(outputs: Sequence[str], references: Sequence[str]) -> Optional[dict[str, str]]:
    """Map each reference's name to the output that it stands for; None if they cannot be paired.

    An `.om` decorates its outputs (`Conv_56:0:output1`), so a name also matches the end of an output's name
    after a colon. Names that match nothing pair by position, provided that the counts agree.
    """
    pairs = {}
    for reference in references:
        decorated = [name for name in outputs if name.endswith(f":{reference}")]
        if reference in outputs:
            pairs[reference] = reference
        elif len(decorated) == 1:
            pairs[reference] = decorated[0]
    unmatched = [name for name in references if name not in pairs]
    if not unmatched:
        return pairs
    free = [name for name in outputs if name not in pairs.values()]
    return {**pairs, **dict(zip(unmatched, free))} if len(free) == len(unmatched) else None
