"""Tries generated samples on the source model, and keeps those that exercise its outputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from edgehaul.check.bounds.blindness import idleness
from edgehaul.check.interface import Run
from edgehaul.check.traits import Traits
from edgehaul.samples.generate import BYTES, SIGNED, STANDARDIZED, UNIT, Style, generate, is_mask
from edgehaul.samples.patterns import NOISE, SCENE, TEXT
from edgehaul.samples.shapes import FIRST_SIZES, Shapes, second_sizes, shape_choices
from edgehaul_core.errors import InvalidInputError, OutOfMemoryError
from edgehaul_core.tensors import Array, Tensors, TensorSpec, is_optional

Range = tuple[float, float]

_CENTRED_BYTES, _SMALL, _AUDIO = (-128.0, 127.0), (-0.1, 0.1), (-32768.0, 32767.0)
RANGES = (UNIT, SIGNED, STANDARDIZED, BYTES, _CENTRED_BYTES, _SMALL, (-10.0, 10.0), _AUDIO)

_USUAL = (
    Style(SCENE, UNIT),
    Style(TEXT, SIGNED, padded=True),
    Style(SCENE, BYTES),
    Style(NOISE, SIGNED),
    Style(SCENE, STANDARDIZED),
)
_RESERVE = (
    Style(TEXT, UNIT),
    Style(TEXT, BYTES),
    Style(NOISE, BYTES),
    Style(SCENE, SIGNED),
    Style(NOISE, UNIT),
    Style(SCENE, _CENTRED_BYTES),
    Style(SCENE, _SMALL),
    Style(SCENE, _AUDIO),
)
"""Extra styles, tried when the usual samples do not exercise some output."""
_LARGER = (TEXT, SCENE, TEXT)
_FEWEST = 2
_MANY_IDS = 32
"""For a model that takes only token ids, a few samples of this many ids cover the embedding table."""
_BATCH = 2
_LIVELY = 0.05
_MAX_BYTES = 24_000_000
"""Beyond this size of samples and outputs, only necessary samples are added, since all are sent to the device."""
_MAX_ROWS_BITS, _UNKNOWN_TABLE_ROWS = 21, 1000


@dataclass(frozen=True)
class GeneratedSample:
    """`liveliness` rates how well the sample exercises each output, from 0 (not at all) to 0.5."""

    inputs: Tensors
    outputs: Tensors
    liveliness: dict[str, float]

    @property
    def shapes(self) -> Shapes:
        return tuple(array.shape for array in self.inputs.values())

    @property
    def has_pictures(self) -> bool:
        return any(len(shape) > 3 for shape in self.shapes)

    @property
    def size_bytes(self) -> int:
        return sum(array.nbytes for array in (*self.inputs.values(), *self.outputs.values()))

    @property
    def undefined_share(self) -> float:
        floats = [array for array in self.outputs.values() if array.dtype.kind == "f" and array.size]
        return sum(float(np.mean(np.isnan(array) | np.isposinf(array))) for array in floats)

    @property
    def is_idle(self) -> bool:
        return not any(self.liveliness.values())


class SampleSearch:
    """Finds the input shapes and table sizes that a model accepts. If it accepts none, `rejection` says why."""

    def __init__(self, specs: Sequence[TensorSpec], run: Run, traits: Traits) -> None:
        self._specs, self._run, self.traits = specs, run, traits
        self._tables: dict[str, int] = {}
        self._known: dict[tuple[Shapes, Style], GeneratedSample | None] = {}
        self.rejection = ""
        self.shapes, self._cautious = self._first_shapes()
        if self.shapes is not None:
            indexing = [spec.name for spec in specs if spec.name in traits.index_inputs and not is_mask(spec)]
            self._tables = {name: self._rows(name) for name in indexing}
            self._known = {} if indexing else self._known
            self.rejection = ""

    def choose(self, values: Range | None = None) -> list[GeneratedSample]:
        """Return samples in several styles, and one with other sizes and a larger batch. `values` fixes the range."""
        if self.shapes is None:
            return []
        styles = [replace(style, seed=seed) for seed, style in enumerate((*_USUAL, *_RESERVE))]
        styles = [replace(style, values=values or style.values) for style in styles]
        if any(len(shape) > 3 for shape in self.shapes):
            styles = [style for style in styles if style.values != _AUDIO or values]
        usual = _FEWEST if self._takes_only_tokens() else len(_USUAL)
        kept: list[GeneratedSample] = []
        liveliest: dict[str, tuple[float, Style]] = {}
        for number, style in enumerate(styles):
            needed = not kept or any(level < _LIVELY for level, _ in liveliest.values())
            wanted = number < usual and (len(kept) < _FEWEST or sum(each.size_bytes for each in kept) < _MAX_BYTES)
            if (wanted or needed) and (candidate := self.attempt(self.shapes, style)):
                levels = candidate.liveliness
                better = [
                    name for name in levels if name not in liveliest or _improves(levels[name], liveliest[name][0])
                ]
                liveliest |= {name: (levels[name], style) for name in better}
                if wanted or better:
                    kept.append(candidate)
        if kept:
            # Replace the idle samples with more in the style that best exercises the least active output.
            style = min(liveliest.values(), key=lambda entry: entry[0])[1]
            lacking = min(usual, len(kept)) - sum(not each.is_idle for each in kept)
            more = (self.attempt(self.shapes, replace(style, seed=len(styles) + 1 + n)) for n in range(lacking))
            kept += filter(None, more)
            kept += self._in_other_shapes(replace(style, padded=True, seed=len(styles)))
            if self.traits.squashes and kept[-1].has_pictures and kept[-1].shapes != self.shapes:
                # Scores hide many faults, and larger pictures exercise more of a detector or a recognizer.
                larger = (
                    self.attempt(kept[-1].shapes, replace(style, pattern=pattern, seed=2 * len(styles) + n))
                    for n, pattern in enumerate(_LARGER)
                )
                kept += list(filter(None, larger))
        # A sample that gives NaN or saturated outputs says little about another runtime.
        least_undefined = min((each.undefined_share for each in kept), default=0.0)
        defined = [each for each in kept if each.undefined_share <= least_undefined + 1e-9]
        chosen = [each for each in defined if not each.is_idle] or defined[:_FEWEST]
        return _distinct([*chosen, *(self._without_optional_inputs(chosen[0].inputs) if chosen else ())])

    def attempt(self, shapes: Shapes, style: Style) -> GeneratedSample | None:
        return self._attempt(shapes, replace(style, cautious=self._cautious))

    def _without_optional_inputs(self, sample: Tensors) -> Iterator[GeneratedSample]:
        """Yield the sample without each optional input, and without all, since the model then takes other branches."""
        optional = [spec.name for spec in self._specs if is_optional(spec)]
        for left_out in [[name] for name in optional] + ([optional] if len(optional) > 1 else []):
            if answered := self._answered({name: array for name, array in sample.items() if name not in left_out}):
                yield answered

    def _takes_only_tokens(self) -> bool:
        assert self.shapes is not None
        sizes = [
            math.prod(shape) for spec, shape in zip(self._specs, self.shapes, strict=True) if spec.name in self._tables
        ]
        only = all(spec.name in self._tables or is_mask(spec) for spec in self._specs)
        return only and max(sizes, default=0) >= _MANY_IDS

    def _attempt(self, shapes: Shapes, style: Style) -> GeneratedSample | None:
        if (shapes, style) not in self._known:
            self._known[shapes, style] = self._answered(generate(self._specs, shapes, style, self._tables))
        return self._known[shapes, style]

    def _answered(self, sample: Tensors) -> GeneratedSample | None:
        try:
            outputs = self._run(sample)
        except (InvalidInputError, OutOfMemoryError) as error:
            self.rejection = self.rejection or error.message
            return None
        liveliness = {name: self._liveliness(name, array) for name, array in outputs.items()}
        return GeneratedSample(sample, outputs, liveliness)

    def _liveliness(self, name: str, output: Array) -> float:
        """Rate how informative an output is. Scores rate higher the further they are from 0 and 1."""
        if self.traits.of(name).discrete and output.any():
            return 0.5
        if idleness([output], self.traits) or not output.any():
            return 0.0
        if self.traits.squashes and output.dtype.kind == "f" and output.min() >= 0 and output.max() <= 1:
            return float(np.minimum(output, 1 - output).max())
        return 0.5

    def _first_shapes(self) -> tuple[Shapes | None, bool]:
        """Return the first accepted shapes that leave no output empty, or else the first accepted ones.

        The flag is true if the model accepts only cautious samples.
        """
        taken: tuple[Shapes | None, bool] | None = None
        for shapes in shape_choices(self._specs, FIRST_SIZES):
            for cautious in (False, True):
                if candidate := self._attempt(shapes, replace(_USUAL[0], cautious=cautious)):
                    if all(array.size for array in candidate.outputs.values()):
                        return shapes, cautious
                    taken = taken or (shapes, cautious)
                    break
        return taken or (None, False)

    def _rows(self, name: str) -> int:
        """Bisect for the number of rows in the table that an input indexes. A runtime rejects a larger index."""
        assert self.shapes is not None
        style = Style(cautious=self._cautious)
        small = (generate(self._specs, shapes, style, {}) for shapes in shape_choices(self._specs, [(4,)]))
        sample = next(filter(self._answered, small), None) or generate(self._specs, self.shapes, style, {})
        bits = min(8 * sample[name].itemsize - 1, _MAX_ROWS_BITS)
        limit, last = 2**bits - 1, 0
        for bit in reversed(range(bits)):
            if self._answered({**sample, name: np.full_like(sample[name], last + 2**bit)}):
                last += 2**bit
        # A model that clamps its indices accepts any index.
        return min(self.traits.most_rows or _UNKNOWN_TABLE_ROWS, limit + 1) if last == limit else last + 1

    def _in_other_shapes(self, style: Style) -> Iterator[GeneratedSample]:
        """Yield one sample with both a larger batch and other sizes, or if that is rejected, one for each change."""
        assert self.shapes is not None
        sizes = second_sizes(self._specs)
        resized = [shapes for shapes in shape_choices(self._specs, sizes) if shapes != self.shapes]
        first_size = next(size for size in FIRST_SIZES if shape_choices(self._specs, [size]) == [self.shapes])
        batched = [shapes for shapes in shape_choices(self._specs, [first_size], _BATCH) if shapes != self.shapes]
        both = [shapes for shapes in shape_choices(self._specs, sizes, _BATCH) if shapes not in batched]

        def first(choices: Iterable[Shapes]) -> list[GeneratedSample]:
            attempts = (self.attempt(shapes, style) for shapes in choices)
            return next(([candidate] for candidate in attempts if candidate), [])

        return iter((first(both) if resized and batched else []) or chain(first(resized), first(batched)))


def _improves(level: float, best: float) -> bool:
    return best < _LIVELY and level > 2 * best


def _distinct(candidates: Sequence[GeneratedSample]) -> list[GeneratedSample]:
    kept: list[GeneratedSample] = []
    for candidate in candidates:
        if not any(are_equal(candidate.inputs, other.inputs) for other in kept):
            kept.append(candidate)
    return kept


def are_equal(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(array, other[name]) for name, array in one.items())
