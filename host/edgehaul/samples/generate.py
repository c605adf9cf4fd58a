"""Seeded samples, for when the user gives none."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgehaul.samples import patterns
from edgehaul.samples.shapes import FIRST_SIZES, Shapes, shape_choices
from edgehaul_core.tensors import STRING, Array, TensorSpec, array_spec

UNIT, SIGNED, STANDARDIZED, BYTES = (0.0, 1.0), (-1.0, 1.0), (-2.1, 2.6), (0.0, 255.0)
"""The common value ranges of picture inputs."""

_MIN_PICTURE_SIDE = 8
_MAX_SETTING_SIZE = 8
"""In a model with several inputs, one with at most this many values may be a setting, such as a length or scale."""
_GOLDEN_SECTION = 0.618
_SAMPLE_RATE_HZ = 16_000
_RATE = re.compile(r"sr|.*rate.*", re.IGNORECASE)
_LENGTH = re.compile(r"len", re.IGNORECASE)
_SIZE = re.compile(r"size|shape", re.IGNORECASE)
_FACTOR = re.compile(r"scale|factor|speed|temp", re.IGNORECASE)


@dataclass(frozen=True)
class Style:
    """What a sample looks like. Floats span `values`. With `padded`, masks and lengths hide each row's end.

    A `cautious` sample has only ones in integer inputs, which nearly any model accepts.
    """

    pattern: str = patterns.SCENE
    values: tuple[float, float] = UNIT
    padded: bool = False
    cautious: bool = False
    seed: int = 0


def generated_samples(specs: Sequence[TensorSpec]) -> Iterator[dict[str, Array]]:
    """Yield one sample in each of several sizes, preferred sizes first, since a model may reject some."""
    return (generate(specs, shapes, Style(), {}) for shapes in shape_choices(specs, FIRST_SIZES))


def generate(specs: Sequence[TensorSpec], shapes: Shapes, style: Style, tables: Mapping[str, int]) -> dict[str, Array]:
    """Generate one sample. `tables` gives the table's row count for each input that holds indices."""
    random, sample = np.random.default_rng(style.seed), {}
    length = max(shapes, key=math.prod, default=())[-1:] or (1,)
    for spec, shape in zip(map(array_spec, specs), shapes, strict=True):
        is_setting = len(specs) > 1 and math.prod(shape) <= _MAX_SETTING_SIZE and not style.cautious
        if spec.dtype == STRING:
            values = np.array(patterns.WORDS, dtype=object)[random.integers(len(patterns.WORDS), size=shape)]
        elif is_mask(spec):
            values = _mask(shape, style)
        elif spec.name in tables:
            values = _indices(shape, tables[spec.name], style, random)
        elif is_setting and (setting := _setting(spec, length[0], style)):
            values = np.full(shape, setting)
        else:
            values = _values(spec, shape, style, random)
        sample[spec.name] = np.asarray(values, object if spec.dtype == STRING else spec.dtype, order="C")
    return sample


def is_mask(spec: TensorSpec) -> bool:
    return "mask" in spec.name.lower()


def _mask(shape: tuple[int, ...], style: Style) -> Array:
    """Return a mask. All masks of a sample have the same padding, and each row of a batch has its own length."""
    if not style.padded or not shape:
        return np.ones(shape)
    kept = np.random.default_rng(style.seed).uniform(0.3, 0.8, (*shape[:-1][:1], *[1] * max(len(shape) - 1, 1)))
    return np.broadcast_to(np.arange(shape[-1]) < kept * shape[-1], shape)


def _indices(shape: tuple[int, ...], rows: int, style: Style, random: np.random.Generator) -> Array:
    """Draw one index from each of several equal parts of the table, and include the last row."""
    count = math.prod(shape)
    indices = ((np.arange(count) + random.random(count)) * rows / max(count, 1)).astype(np.int64)
    if count > 2:
        indices[-1] = rows - 1
    else:  # With so few indices, successive seeds spread over the table, starting from its end.
        indices[-1:] = (rows - 1) * (1 - style.seed * _GOLDEN_SECTION % 1)
    return random.permutation(indices).reshape(shape)


def _setting(spec: TensorSpec, length: int, style: Style) -> int:
    """Return the value that the input's name suggests, or 0 if it suggests none."""
    if np.dtype(spec.dtype).itemsize > 1:
        filled = max(2 * length // 3, 1) if style.padded else length
        for words, value in (
            (_RATE.fullmatch, _SAMPLE_RATE_HZ),
            (_FACTOR.search, 1),
            (_LENGTH.search, filled),
            (_SIZE.search, length),
        ):
            if words(spec.name):
                return value
    return 0


def _values(spec: TensorSpec, shape: tuple[int, ...], style: Style, random: np.random.Generator) -> Array:
    if np.dtype(spec.dtype).kind == "f":
        low, high = style.values
        return low + (high - low) * _unit_values(shape, style, random)
    if spec.dtype in ("int8", "uint8"):
        levels: Array = np.rint(255 * _unit_values(shape, style, random)) + np.iinfo(spec.dtype).min
        return np.maximum(levels, 1) if style.cautious else levels
    if spec.dtype == "bool" and math.prod(shape) == 1 and not style.cautious:
        return np.full(shape, style.seed % 2 == 0)
    if spec.dtype == "int16" and math.prod(shape) > _MAX_SETTING_SIZE and not style.cautious:
        return np.asarray((2 * _unit_values(shape, style, random) - 1) * np.iinfo(np.int16).max)
    # 0 and 1 index any table. A lone integer is often a size or a count.
    if style.cautious or math.prod(shape) == 1:
        return np.ones(shape)
    wide = style.pattern == patterns.NOISE and spec.dtype != "bool"
    return np.asarray(random.integers(10 if wide else 2, size=shape, dtype=np.uint8))


def _unit_values(shape: tuple[int, ...], style: Style, random: np.random.Generator) -> Array:
    """Return values from 0 to 1: pictures if the shape fits some, with channels first or last, or else a signal."""
    if len(shape) >= 3 and all(shape):
        for channels_first in (True, False):
            channels, height, width = shape[-3:] if channels_first else (shape[-1], *shape[-3:-1])
            if channels in (1, 3, 4) and min(height, width) >= _MIN_PICTURE_SIDE:
                count = int(np.prod(shape[:-3]))
                pictures = np.stack([patterns.picture(style.pattern, height, width, random) for _ in range(count)])
                pictures = pictures[..., np.arange(channels) % 3]
                return (pictures.transpose(0, 3, 1, 2) if channels_first else pictures).reshape(shape)
    return patterns.signal(style.pattern, shape, random)
