"""A few figures for each input of a request, by which the agent tells requests apart and notices input drift."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Optional

import numpy as np

from edgehaul_core.tensors import Array, Tensors

_SMALLEST_SIDE = 8
_HUGE = 1e15
"""It stands for infinity, and its square fits a float32."""


@dataclass(frozen=True)
class InputSummary:
    """`contrast` is set for a picture: the largest standard deviation of any of its channels."""

    low: float
    high: float
    mean: float
    is_float: bool
    contrast: Optional[float]
    checksum: int


def summarize(inputs: Tensors) -> dict[str, InputSummary]:
    """Inputs that are empty or hold no numbers are left out."""
    return {name: _summary(array) for name, array in inputs.items() if array.size and array.dtype.kind in "fiu"}


def checksum_of(array: Array) -> int:
    return zlib.crc32(repr(array.tolist()).encode() if array.dtype.kind in "OU" else np.ascontiguousarray(array).data)


@np.errstate(all="ignore")
def _summary(array: Array) -> InputSummary:
    checksum, mean = checksum_of(array), array.mean(dtype=np.float64)
    if not np.isfinite(mean):  # One NaN would make a picture seem blank.
        array = np.nan_to_num(array.astype(np.float64), posinf=_HUGE, neginf=-_HUGE)
        mean = array.mean()
    low, high = array.min(), array.max()
    contrast = None
    if (axis := _channel_axis(array)) is not None:
        deviations = [channel.std(dtype=np.float32) for channel in np.moveaxis(array, axis, 0)]
        contrast = float(np.nan_to_num(max(deviations)))
    return InputSummary(float(low), float(high), float(mean), array.dtype.kind == "f", contrast, checksum)


def _channel_axis(array: Array) -> Optional[int]:
    """None unless the array has the shape and the type of a picture."""
    channels = {4: (1, 3, 4), 3: (3,)}.get(array.ndim, ())
    if channels and (array.dtype.kind == "f" or array.itemsize == 1):
        for axis, sides in ((-3, array.shape[-2:]), (-1, array.shape[-3:-1])):
            if array.shape[axis] in channels and min(sides) >= _SMALLEST_SIDE:
                return axis
    return None
