"""Outputs of a fixed length, of which a runtime writes only the first entries."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from edgehaul_core.tensors import Array, Tensors


@dataclass(frozen=True)
class PaddedList:
    """The output `count` says how many detections fill the `outputs` along axis 1, with `rows_each` rows each."""

    count: str
    outputs: tuple[str, ...]
    rows_each: int = 1


def cleared(tensors: Tensors, lists: Iterable[PaddedList]) -> dict[str, Array]:
    """`tensors` with zeros past each count, where the runtime leaves whatever its memory held."""
    result = dict(tensors)
    for entry in lists:
        if entry.count in tensors and tensors[entry.count].size == 1 and tensors[entry.count].item() >= 0:
            for name in entry.outputs:
                if name in tensors and tensors[name].ndim > 1:
                    result[name] = array = tensors[name].copy()
                    array[:, int(min(tensors[entry.count].item() * entry.rows_each, array.shape[1])) :] = 0
    return result
