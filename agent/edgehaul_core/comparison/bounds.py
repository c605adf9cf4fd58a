"""How far each part of one output may be from its reference on one sample, and the file in which a release says so."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

import numpy as np

from edgehaul_core.comparison import ABSOLUTE_TOLERANCE, Tolerance, slices
from edgehaul_core.errors import UsageError, VersionMismatchError
from edgehaul_core.serialization import UnknownKeyError, from_data, to_data
from edgehaul_core.tensor_bytes import read_npz, write_npz
from edgehaul_core.tensors import Array, dtype_name

_VECTORS = ("largest", "rms", "scores")
_RULES = "rules"


@dataclass(frozen=True)
class Rules:
    """What holds for an output as a whole.

    `strays` is how many labels may differ, or how many entries of a list may be missing or extra.
    Reference values up to `masked_below` are masks. There the output must be at most `mask_ceiling`, or if that is
    unset, nearly the same value.
    The top class along `class_axis` must be kept, and scores must stay on their side of the usual thresholds if
    `thresholds` is set. `leeway` multiplies how often either may fail.
    The entries along `list_axis` may come in any order. Scores within `tie` of each other count as equal there. An
    output that `counts` such entries may differ by as many as are excused.
    """

    strays: int = 0
    masked_below: Optional[float] = None
    mask_ceiling: Optional[float] = None
    class_axis: Optional[int] = None
    thresholds: bool = False
    leeway: float = 1.0
    list_axis: Optional[int] = None
    tie: float = 0.0
    counts: bool = False


@dataclass(frozen=True)
class Bounds:
    """Each vector has an entry for each of the output's `slices`, or only that of the whole.

    `largest` bounds a slice's largest difference, and `rms` its root-mean-square difference. An output with neither
    holds labels, which must be equal. `scores` marks the slices that hold probabilities.
    """

    largest: Optional[Array] = None
    rms: Optional[Array] = None
    scores: Optional[Array] = None
    rules: Rules = Rules()

    @property
    def holds_labels(self) -> bool:
        return self.largest is None and self.rms is None

    def reshaped(self, before: Sequence[int], after: Sequence[int]) -> Bounds:
        """For the same output with axes of size 1 added or dropped, which leaves its slices as they are."""

        def moved(axis: Optional[int]) -> Optional[int]:
            if axis is None or before == after:
                return axis
            places = (new for new, size in enumerate(after) if size == before[axis])
            return next((new for new in places if math.prod(after[:new]) == math.prod(before[:axis])), None)

        axes = moved(self.rules.class_axis), moved(self.rules.list_axis)
        return replace(self, rules=replace(self.rules, class_axis=axes[0], list_axis=axes[1]))


def is_quantized_output(name: str, array: Array, tolerance: Tolerance) -> bool:
    return tolerance.min_snr_db is not None and (
        dtype_name(array) in ("int8", "uint8") or name in (tolerance.zero_points or {})
    )


def as_numbers(name: str, array: Array, tolerance: Tolerance) -> Array:
    """A copy in float64, less any zero point."""
    numbers = np.array(array, np.float64)
    numbers -= (tolerance.zero_points or {}).get(name, 0)
    return numbers


def whole_output_bounds(name: str, reference: Array, tolerance: Tolerance) -> Bounds:
    """What `tolerance` alone allows. It applies to a sample that comes without bounds."""
    if reference.dtype.kind != "f" and not is_quantized_output(name, reference, tolerance):
        return Bounds()
    numbers = np.nan_to_num(as_numbers(name, reference, tolerance), nan=0.0, posinf=0.0, neginf=0.0)
    if tolerance.min_snr_db is None:
        return Bounds(largest=np.array([ABSOLUTE_TOLERANCE + tolerance.relative * np.abs(numbers).max(initial=0.0)]))
    return Bounds(rms=np.array([slices.whole_rms(numbers) * 10 ** (-tolerance.min_snr_db / 20)]))


def write_bounds(path: Path, bounds: Mapping[str, Bounds]) -> None:
    """An `.npz` with the rules as JSON, and each vector under its kind and its output's position."""
    arrays = {_RULES: np.array(json.dumps({name: to_data(entry.rules) for name, entry in bounds.items()}))}
    for position, entry in enumerate(bounds.values()):
        vectors = {kind: getattr(entry, kind) for kind in _VECTORS}
        arrays.update({f"{kind}.{position}": vector for kind, vector in vectors.items() if vector is not None})
    write_npz(path, arrays)


def read_bounds(path: Path) -> dict[str, Bounds]:
    """Raises VersionMismatchError for a rule or a vector that a later release has added, and else UsageError."""
    arrays, bounds = read_npz(path), {}
    try:
        for position, (name, rules) in enumerate(
            from_data(dict[str, Rules], json.loads(str(arrays.pop(_RULES, "")))).items()
        ):
            vectors = {kind: arrays.pop(f"{kind}.{position}", None) for kind in _VECTORS}
            bounds[name] = replace(Bounds(rules=rules), **vectors)  # type: ignore[arg-type]
        if arrays:
            raise UnknownKeyError(f"they have the unknown vector {min(arrays)!r:.60}")
    except UnknownKeyError as error:
        raise VersionMismatchError(
            f"the check's bounds come from a newer Edgehaul: {error}", hint="Upgrade the agent."
        ) from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the check's bounds are malformed: {error}") from error
    return bounds
