"""A tensor's values as JSON lists. Nothing is rounded, truncated or reordered silently."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, chain
from operator import mul
from typing import Any

import numpy as np

from edgehaul_core.bfloat16 import pack, unpack
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensor_bytes import require_carried
from edgehaul_core.tensors import BFLOAT16, STRING, Array, format_shape
from edgehaul_core.wire.inference import datatype_of


def from_json(name: str, dtype: str, shape: Sequence[int], data: Any) -> Array:
    """`data` is flat in row-major order, or nested as `shape` is."""
    require_carried(name, dtype, shape)
    values, kinds = _flattened(name, shape, data if isinstance(data, list) else [data])
    try:
        return _converted(values, kinds, dtype).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise InvalidInputError(f"tensor {name!r} holds values that do not fit {datatype_of(dtype)}") from error


def _flattened(name: str, shape: Sequence[int], values: list[Any]) -> tuple[list[Any], set[type]]:
    nesting = [len(values)]
    while (kinds := set(map(type, values))) == {list}:
        if len(lengths := set(map(len, values))) > 1:
            raise InvalidInputError(f"the lists in tensor {name!r} differ in length")
        nesting.append(lengths.pop())
        values = list(chain.from_iterable(values))
    # Axes may be merged, but HWC lists for a CHW shape must not pass as the same number of values.
    if len(values) != math.prod(shape) or not set(accumulate(nesting, mul)) <= {1, *accumulate(shape, mul)}:
        raise InvalidInputError(
            f"tensor {name!r} is declared {format_shape(shape)}, and its data is {format_shape(nesting)}",
            hint=f"Give a flat list of {math.prod(shape)} values, or lists that are nested as the shape is.",
        )
    return values, kinds


def _converted(values: list[Any], kinds: set[type], dtype: str) -> Array:
    if not kinds <= ({str} if dtype == STRING else {bool, int} if dtype == "bool" else {int, float}):
        raise ValueError
    if dtype == STRING:
        "".join(values).encode()  # JSON can hold half of a surrogate pair, which UTF-8 cannot.
        return np.array(values, object)
    if dtype.startswith("float") or dtype == BFLOAT16:
        exact = np.array(values, np.float64)
        with np.errstate(over="ignore"):
            array = pack(exact) if dtype == BFLOAT16 else exact.astype(dtype)
        if (np.isinf(unpack(array)) != np.isinf(exact)).any():
            raise OverflowError
        return array
    whole = list(map(int, values)) if float in kinds else values
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if whole != values or min(whole, default=0) < low or max(whole, default=0) > high:
        raise OverflowError
    return np.array(whole, dtype)
