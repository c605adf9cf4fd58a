"""Sizes for the free dimensions of generated samples."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from edgehaul_core.tensors import NUMERIC_DTYPES, STRING, Dimension, TensorSpec, array_spec

Shapes = tuple[tuple[int, ...], ...]
"""One shape for each input."""

FIRST_SIZES = ((64,), (256,), (48, 320), (512,), (16_000,), (1,))
"""Text recognizers want a height of 48, and audio models a long signal. 1x1 would hide a transposed kernel."""

SECOND_SIZES = ((96, 160), (64, 160), (48, 160), (96,), (128,), (256,), (32,), (8_000,))
"""Multiples of 32 suit detectors. A picture that is not square shows swapped axes."""

SECOND_LENGTH = 40
"""The second size for inputs with one free axis. It is small, because a transformer's run time grows with it."""

MAX_CHOSEN_BYTES = 64_000_000
"""The size limit for a sample whose free sizes are chosen here."""

MAX_FIXED_BYTES = 1_000_000_000
"""The size limit for a sample of a model that accepts nothing smaller."""

_NOT_BATCH = re.compile(r"[hwt]|.*(height|width|seq|time|len).*", re.IGNORECASE)


def shape_choices(specs: Sequence[TensorSpec], sizes: Iterable[Sequence[int]], batch: int = 1) -> list[Shapes]:
    """Return the distinct shapes that `sizes` give, except oversized ones. Unsupported input types give no shapes.

    A tensor's free axes, other than its batch axis, take the last entries of one of `sizes`, in order.
    """
    specs = list(map(array_spec, specs))
    if any(spec.dtype != STRING and spec.dtype not in NUMERIC_DTYPES for spec in specs):
        return []
    smallest = _size_bytes(specs, _shapes(specs, (1,), 1))
    limit = min(max(MAX_CHOSEN_BYTES, batch * smallest), MAX_FIXED_BYTES)
    choices = dict.fromkeys(_shapes(specs, size, batch) for size in sizes)
    return [shapes for shapes in choices if _size_bytes(specs, shapes) <= limit]


def second_sizes(specs: Sequence[TensorSpec]) -> list[Sequence[int]]:
    planar = _shapes(specs, (2, 3), 1) != _shapes(specs, (3,), 1)
    return [*([] if planar else [(SECOND_LENGTH,)]), *SECOND_SIZES]


def _is_name(size: Dimension) -> bool:
    """Whether the size is a symbolic name. Exporters also write "?" or "None" for unrelated free sizes."""
    return isinstance(size, str) and size not in ("?", "None", "-1", "")


def _batch_names(specs: Sequence[TensorSpec]) -> set[Dimension]:
    """Return the batch size's names: those containing "batch", and leading ones not named like another axis."""
    shapes = [spec.shape for spec in specs if spec.shape]
    leading = {shape[0] for shape in shapes if len(shape) > 1 and shape.count(shape[0]) == 1}
    names = {size for shape in shapes for size in shape if _is_name(size)}
    return {
        name
        for name in names
        if "batch" in str(name).lower() or (name in leading and not _NOT_BATCH.fullmatch(str(name)))
    }


def _is_batch(shape: Sequence[Dimension], axis: int, batch_names: set[Dimension]) -> bool:
    if _is_name(shape[axis]):
        return shape[axis] in batch_names
    # A recurrent network's state is [layers, batch, features].
    is_state = len(shape) == 3 and isinstance(shape[0], int) and shape[0] > 1 and isinstance(shape[2], int)
    return axis == 1 if is_state else axis == 0 and len(shape) > 1


def _shapes(specs: Sequence[TensorSpec], sizes: Sequence[int], batch: int) -> Shapes:
    batch_names, named, shapes = _batch_names(specs), dict[Dimension, int](), []
    for spec in specs:
        declared = (None, None) if spec.buffer_shape is None else spec.buffer_shape
        left, shape = list(sizes), []
        for axis, size in reversed(list(enumerate(declared))):
            if isinstance(size, int):
                shape.append(size)
            elif _is_batch(declared, axis, batch_names):
                shape.append(batch)
            else:
                chosen = left.pop() if len(left) > 1 else left[0]
                shape.append(named.setdefault(size, chosen) if _is_name(size) else chosen)
        shapes.append(tuple(reversed(shape)))
    return tuple(shapes)


def _size_bytes(specs: Sequence[TensorSpec], shapes: Shapes) -> int:
    return sum(
        math.prod(shape) * np.dtype(object if spec.dtype == STRING else spec.dtype).itemsize
        for spec, shape in zip(specs, shapes, strict=True)
    )
