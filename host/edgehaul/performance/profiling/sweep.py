"""The settings that a profile times, and the inputs for each."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgehaul.performance.profiling.options import ProfileOptions
from edgehaul.samples.shapes import MAX_FIXED_BYTES
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.files import format_size
from edgehaul_core.tensors import Array, Tensors, TensorSpec, require_fit, takes_hint

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Setting:
    label: str
    threads: int | None
    shapes: Shapes


def settings_of(options: ProfileOptions, specs: Sequence[TensorSpec], sample: Tensors) -> list[Setting]:
    """Return the settings to time. Raises InvalidInputError before any is timed if the model cannot take one."""
    settings: dict[str, Setting] = {}
    unset: list[int | None] = [None]
    for given, batch, threads in itertools.product(
        options.input_shapes or [{}], [*options.batches] or unset, [*options.threads] or unset
    ):
        words = [f"{name}={'x'.join(map(str, shape))}" for name, shape in given.items()]
        words += [f"{name} {value}" for name, value in (("batch", batch), ("threads", threads)) if value]
        label = ", ".join(words)
        settings[label] = Setting(label, threads, _shapes(specs, sample, given, batch))
    return list(settings.values())


def resized(sample: Tensors, shapes: Shapes) -> dict[str, Array]:
    """Repeat or cut the sample along each axis to fit `shapes`, so that its values remain valid for the model."""
    arrays = dict(sample)
    for name, shape in shapes.items():
        if arrays[name].ndim != len(shape) or not arrays[name].size:
            arrays[name] = np.resize(arrays[name], shape)
        elif arrays[name].shape != shape:
            indices = (np.arange(size) % have for size, have in zip(shape, arrays[name].shape, strict=True))
            arrays[name] = arrays[name][np.ix_(*indices)]
    return arrays


def _shapes(
    specs: Sequence[TensorSpec], sample: Tensors, given: Mapping[str, Sequence[int]], batch: int | None
) -> Shapes:
    shapes = {name: array.shape for name, array in sample.items()}
    for name, shape in given.items():
        if name not in shapes:
            raise InvalidInputError(f"--input-shape names {name!r}, which is not an input", hint=takes_hint(specs))
        shapes[name] = tuple(shape)
    if batch:
        batched = [spec for spec in specs if shapes.get(spec.name)]
        free = [spec for spec in batched if not (spec.shape and isinstance(spec.shape[0], int))]
        if not free and not any(shapes[spec.name][0] == batch for spec in batched):
            raise InvalidInputError(f"--batch {batch} needs an input whose first size is free", hint=takes_hint(specs))
        shapes |= {spec.name: (batch, *shapes[spec.name][1:]) for spec in free}
    if given or batch:
        size_bytes = sum(math.prod(shape) * sample[name].itemsize for name, shape in shapes.items())
        if size_bytes > MAX_FIXED_BYTES:
            raise InvalidInputError(
                f"the inputs would take {format_size(size_bytes)}; the limit is {format_size(MAX_FIXED_BYTES)}"
            )
        require_fit(specs, {name: np.broadcast_to(np.empty((), sample[name].dtype), shapes[name]) for name in shapes})
    return shapes
