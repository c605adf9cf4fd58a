"""Joining requests along their first axis, and splitting the outputs again."""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import accumulate
from typing import Optional

import numpy as np

from edgehaul_client import PICTURE
from edgehaul_core.tensors import Array, Tensors


def rows_of(inputs: Tensors) -> int:
    """The length of the first axis, which all inputs must share. 0 for a request that cannot be joined."""
    if PICTURE in inputs:
        return 0
    sizes = {array.shape[0] if array.ndim else 0 for array in inputs.values()}
    return sizes.pop() if len(sizes) == 1 else 0


def row_form(inputs: Tensors) -> dict[str, tuple[object, ...]]:
    """Requests can be joined if this is equal."""
    return {name: (array.dtype, array.shape[1:]) for name, array in inputs.items()}


def fixed_sizes(max_rows: int) -> list[int]:
    """The rows that a batch may have if each size needs kernels of its own: the powers of two, and the limit."""
    return sorted({2**power for power in range(max_rows.bit_length())} | {max_rows})


def fitting_count(rows: Sequence[int], sizes: Container[int]) -> int:
    """How many of the first requests, which have these rows, make the largest batch of one of `sizes`. At least 1."""
    return max((count for count, total in enumerate(accumulate(rows), 1) if total in sizes), default=1)


def join(requests: Sequence[Tensors]) -> dict[str, Array]:
    return {name: np.concatenate([inputs[name] for inputs in requests]) for name in requests[0]}


def split(outputs: Tensors, requests: Sequence[Tensors]) -> Optional[list[dict[str, Array]]]:
    """Each request's part of `outputs`. None unless every output has one row for each row of the inputs."""
    ends = np.cumsum([rows_of(inputs) for inputs in requests]).tolist()
    if rows_of(outputs) != ends[-1]:
        return None
    return [{name: array[start:end] for name, array in outputs.items()} for start, end in zip([0, *ends], ends)]
