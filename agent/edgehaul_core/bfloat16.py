"""bfloat16, which NumPy lacks. Edgehaul holds such a tensor as float32, and packs it for a runtime or a message."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import BFLOAT16, Array, Tensors, TensorSpec, element_dtype, takes_hint

PACKED = np.dtype([(BFLOAT16, "<u2")])
"""Two bytes for each value. It is no numeric type, so the bits cannot be taken for integers."""

_QUIET_NAN = 0x7FC0


def pack(array: Array) -> Array:
    """Round to the nearest bfloat16, and ties to even."""
    values = np.asarray(array, np.float32).reshape(-1)
    bits = values.view(np.uint32)
    rounded = ((bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16).astype("<u2")
    rounded[np.isnan(values)] = _QUIET_NAN
    return rounded.view(PACKED).reshape(array.shape)


def unpack(array: Array) -> Array:
    """Return a packed array as float32, which is exact, and any other array as it is."""
    if array.dtype != PACKED:
        return array
    return (array[BFLOAT16].reshape(-1).astype(np.uint32) << 16).view(np.float32).reshape(array.shape)


def unpack_inputs(inputs: Tensors, specs: Sequence[TensorSpec]) -> Tensors:
    """Raises InvalidInputError for a packed array that is given for an input of another type."""
    packed = [name for name, array in inputs.items() if array.dtype == PACKED]
    if not packed:
        return inputs
    for spec in specs:
        if spec.name in packed and element_dtype(spec) != BFLOAT16:
            raise InvalidInputError(f"input {spec.name!r} is {BFLOAT16}", hint=takes_hint(specs))
    return {name: unpack(array) for name, array in inputs.items()}
