"""Seeded samples, for when the user gives none."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from edgehaul_core.tensors import NUMERIC_DTYPES, STRING, Array, Dimension, TensorSpec

SEED = 0
FREE_SIZES = (64, 256, 1)
"""1 comes last, since a 1x1 image would hide a transposed kernel."""

MAX_CHOSEN_BYTES = 64_000_000
"""The most that a choice of free sizes may grow a sample to."""

MAX_FIXED_BYTES = 1_000_000_000
"""The largest sample for a model that accepts nothing smaller."""

_WORDS = ("the", "model", "runs", "on", "a", "small", "board", "today")
_NOT_BATCH = re.compile(r"[hwt]|.*(height|width|seq|time|len).*", re.IGNORECASE)


def generated_samples(specs: Sequence[TensorSpec], *, positive: bool = False) -> Iterator[dict[str, Array]]:
    """Candidates, best first; a model may reject some. There are none if the inputs cannot be generated.

    `positive` avoids zero and negative values, for models that take logarithms or roots, or divide.
    """
    if any(spec.dtype != STRING and spec.dtype not in NUMERIC_DTYPES for spec in specs):
        return
    batch_names = _batch_names(specs)
    choices = dict.fromkeys(tuple(_shape(spec, size, batch_names) for spec in specs) for size in FREE_SIZES)
    sizes = {shapes: sum(map(_size_bytes, specs, shapes)) for shapes in choices}
    limit = min(max(MAX_CHOSEN_BYTES, min(sizes.values())), MAX_FIXED_BYTES)
    for shapes in choices:
        if sizes[shapes] <= limit:
            random = np.random.default_rng(SEED)
            yield {
                spec.name: _values(spec, math.prod(shape), random, positive).reshape(shape)
                for spec, shape in zip(specs, shapes, strict=True)
            }


def _is_name(size: Dimension) -> bool:
    """Exporters also write "?" or "None" for free sizes that have nothing to do with each other."""
    return isinstance(size, str) and size not in ("?", "None", "-1", "")


def _batch_names(specs: Sequence[TensorSpec]) -> set[Dimension]:
    """Names that say "batch", and those that lead a shape and do not say otherwise."""
    shapes = [spec.shape for spec in specs if spec.shape]
    leading = {shape[0] for shape in shapes if len(shape) > 1 and shape.count(shape[0]) == 1}
    names = {size for shape in shapes for size in shape if _is_name(size)}
    return {
        name
        for name in names
        if "batch" in str(name).lower() or (name in leading and not _NOT_BATCH.fullmatch(str(name)))
    }


def _shape(spec: TensorSpec, free_size: int, batch_names: set[Dimension]) -> tuple[int, ...]:
    declared = (None, None) if spec.buffer_shape is None else spec.buffer_shape

    def chosen(axis: int, size: Dimension) -> int:
        if isinstance(size, int):
            return size
        is_batch = size in batch_names if _is_name(size) else axis == 0 and len(declared) > 1
        return 1 if is_batch else free_size

    return tuple(chosen(axis, size) for axis, size in enumerate(declared))


def _size_bytes(spec: TensorSpec, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * np.dtype(object if spec.dtype == STRING else spec.dtype).itemsize


def _values(spec: TensorSpec, count: int, random: np.random.Generator, positive: bool) -> Array:
    if spec.dtype == STRING:
        return np.array(_WORDS, dtype=object)[random.integers(len(_WORDS), size=count)]
    dtype = np.dtype(spec.dtype)
    if "mask" in spec.name.lower():
        return np.ones(count, dtype)
    if dtype.kind == "f":
        unit = random.random(count, np.float32)
        return (1 - unit if positive else 2 * unit - 1).astype(dtype, copy=False)
    if spec.dtype in ("int8", "uint8"):
        limits = np.iinfo(spec.dtype)
        levels = random.integers(1 if positive else limits.min, limits.max, count, np.int16, endpoint=True)
        return levels.astype(dtype)
    # 0 and 1 index any table, even that of token types. A lone integer is often a size or a count.
    if positive or count == 1:
        return np.ones(count, dtype)
    return random.integers(2, size=count, dtype=np.uint8).astype(dtype)
