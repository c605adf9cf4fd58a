"""Pairs each weight of a model with the weight of an earlier model from which it differs least."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgehaul_core.formats.model import Weight
from edgehaul_core.formats.weights import read_weights
from edgehaul_core.manifest import File, Manifest
from edgehaul_core.transfer import pieces

_MIN_BYTES = 2048
_SAMPLE_BYTES = 16 * 1024


@dataclass(frozen=True)
class WeightIndex:
    """A model's files, with their paths on the host."""

    main: File
    files: Mapping[File, Path]

    @classmethod
    def of(cls, manifest: Manifest, files: Mapping[File, Path]) -> WeightIndex:
        main = next(file for file in manifest.files if file.path == manifest.model)
        return cls(main, {file: files[file] for file in manifest.model_files})


class Span(NamedTuple):
    """A range of a file on the host."""

    digest: str
    path: Path
    offset: int
    size_bytes: int

    def part(self, start: int, size_bytes: int) -> Span:
        return Span(self.digest, self.path, self.offset + start, size_bytes)

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            data = file.read(self.size_bytes)
        if len(data) < self.size_bytes:
            raise OSError(f"{self.path} has shrunk")
        return data


class Pair(NamedTuple):
    """`width` is the size of an element."""

    new: Span
    old: Span
    width: int

    def encode(self) -> bytes:
        return pieces.difference(self.new.read(), self.old.read(), self.width, self.old.digest, self.old.offset)

    def part(self, start: int, size_bytes: int) -> Pair:
        return Pair(self.new.part(start, size_bytes), self.old.part(start, size_bytes), self.width)


def pair_weights(new: WeightIndex, old: WeightIndex) -> list[Pair]:
    """Match weights by name, or by type, shape and order.

    Exporters renumber some names, so where the two matches differ, the one whose sample encodes smaller is used.
    """
    by_name: dict[tuple[object, ...], Span] = {}
    by_order: defaultdict[tuple[object, ...], list[Span]] = defaultdict(list)
    for weight, span in reversed(list(_weights(old))):
        by_name[weight.name, *_kind(weight)] = span
        by_order[_kind(weight)].append(span)
    choices = []
    for weight, span in _weights(new):
        alike = by_order[_kind(weight)]
        candidates = dict.fromkeys([by_name.get((weight.name, *_kind(weight))), alike.pop() if alike else None])
        choices.append([Pair(span, candidate, _width(weight)) for candidate in candidates if candidate])
    return [best for pairs in choices or _whole_files(new, old) if (best := _best(pairs))]


def _weights(model: WeightIndex) -> Iterator[tuple[Weight, Span]]:
    folder, by_path = posixpath.dirname(model.main.path), {file.path: file for file in model.files}
    for weight in read_weights(model.files[model.main], model.main.path.rpartition(".")[2]):
        file = by_path.get(posixpath.normpath(f"{folder}/{weight.location}")) if weight.location else model.main
        if file and weight.size_bytes >= _MIN_BYTES and weight.offset + weight.size_bytes <= file.size_bytes:
            yield weight, Span(file.digest, model.files[file], weight.offset, weight.size_bytes)


def _whole_files(new: WeightIndex, old: WeightIndex) -> list[list[Pair]]:
    """Pair whole files, for a format that does not locate its weights.

    An unchanged size implies an unchanged layout.
    """
    earlier = {(file.path, file.size_bytes): Span(file.digest, path, 0, 0) for file, path in old.files.items()}
    return [
        [Pair(Span(file.digest, path, 0, 0), same, width).part(0, file.size_bytes // 4 * 4) for width in (1, 2, 4)]
        for file, path in new.files.items()
        if file.size_bytes >= _MIN_BYTES and (same := earlier.get((file.path, file.size_bytes)))
    ]


def _best(pairs: list[Pair]) -> Pair | None:
    """Return the pair with the smallest delta, or None if compressing the weight alone gives less."""
    if not pairs:
        return None
    size_bytes = min(pairs[0].new.size_bytes, _SAMPLE_BYTES)
    start = (pairs[0].new.size_bytes - size_bytes) // 16 * 8
    cost, best = min((len(pair.part(start, size_bytes).encode()), pair) for pair in pairs)
    return best if cost < len(pieces.compressed(best.new.part(start, size_bytes).read())) else None


def _kind(weight: Weight) -> tuple[object, ...]:
    return weight.dtype, weight.shape, weight.size_bytes


def _width(weight: Weight) -> int:
    width = weight.size_bytes // max(weight.count, 1)
    return width if width in pieces.WIDTHS and weight.size_bytes % width == 0 else 1
