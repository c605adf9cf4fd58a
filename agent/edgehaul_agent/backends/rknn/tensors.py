"""Converts between a caller's tensors, which are the source model's, and the buffers of the runtime."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgehaul_agent.backends.rknn.api import MAX_NAME_BYTES, NHWC, TYPES, InputBuffer, OutputBuffer, TensorAttributes
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.tensors import Array, TensorSpec

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_REBUILD = "Push the model's ONNX source, which Edgehaul then builds."


@dataclass(frozen=True)
class RuntimeTensor:
    """`dtype` and `shape` are those of the buffer. It is `turned` if it has its channels last, unlike the caller's.

    Floats travel as float32, which the runtime quantizes and dequantizes itself.
    """

    spec: TensorSpec
    index: int
    layout: int
    dtype: str
    shape: tuple[int, ...]
    turned: bool

    def pack(self, array: Array) -> tuple[Array, InputBuffer]:
        """The buffer points into the array, which must be kept until the runtime has copied it."""
        data = np.ascontiguousarray(array.transpose(_TO_NHWC) if self.turned else array, self.dtype)
        return data, InputBuffer(self.index, data.ctypes.data, data.nbytes, False, TYPES.index(self.dtype), self.layout)

    def allocate(self) -> tuple[Array, OutputBuffer]:
        data = np.empty(self.shape, self.dtype)
        return data, OutputBuffer(self.dtype == "float32", True, self.index, data.ctypes.data, data.nbytes)

    def unpack(self, data: Array) -> Array:
        return (data.transpose(_TO_NCHW) if self.turned else data).astype(self.spec.dtype, order="C", copy=False)


def match_tensors(
    specs: Sequence[TensorSpec], found: Sequence[TensorAttributes], channels_last: Sequence[str]
) -> list[RuntimeTensor]:
    """Pair the file's inputs or outputs with the runtime's, in the runtime's order."""
    by_name = {spec.name.encode()[:MAX_NAME_BYTES]: spec for spec in specs}
    if sorted(each.name for each in found) != sorted(by_name):
        names = ", ".join(each.name.decode(errors="replace") for each in found)
        raise UnsupportedModelError(
            f"the runtime finds the tensors {names}, and the file names {', '.join(spec.name for spec in specs)}",
            hint=_REBUILD,
        )
    return [_matched(by_name[each.name], each, channels_last) for each in found]


def _matched(spec: TensorSpec, found: TensorAttributes, channels_last: Sequence[str]) -> RuntimeTensor:
    own, theirs = tuple(size for size in spec.shape or () if isinstance(size, int)), tuple(found.dims[: found.n_dims])
    is_float = spec.dtype.startswith("float")
    if math.prod(own) != math.prod(theirs) or not (is_float or 0 <= found.type < len(TYPES)):
        raise UnsupportedModelError(
            f"the runtime has the shape {list(theirs)} and its type {found.type} for {spec}", hint=_REBUILD
        )
    fits_turned = found.fmt == NHWC and len(own) == 4 and tuple(own[axis] for axis in _TO_NHWC) == theirs
    turned = fits_turned and (own != theirs or spec.name not in channels_last)
    dtype = "float32" if is_float else TYPES[found.type]
    return RuntimeTensor(spec, found.index, found.fmt, dtype, theirs if turned else own, turned)
