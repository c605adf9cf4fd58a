"""Lists that a model selects, by non-maximum suppression or top-k, compared as sets.

Scores that tie come in any order, and an entry whose score lies at the cut-off may be there or not. The outputs that
list the same entries, such as boxes, scores and classes, are reordered together.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Optional

import numpy as np

from edgehaul_core.comparison.bounds import Rules
from edgehaul_core.tensors import Array, Tensors

BOX_WIDTH = 4
_MAX_DISTANCE = 0.2
"""Two entries are the same one if no column differs by more than this share of its scale."""
_THRESHOLD_STEP, _HIGHEST_THRESHOLD = 0.05, 0.5
"""People choose a score threshold among the multiples of this step, and seldom a higher one."""
_AT_CUT_OFF_SHARE = 0.1


@dataclass
class Alignment:
    """`outputs` are in the reference's order, with each excused entry replaced by the reference's.

    `unmatched` counts the entries that are missing or extra with no excuse, for the first output of each list.
    """

    outputs: dict[str, Array]
    unmatched: dict[str, int] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)


@np.errstate(all="ignore")
def align(outputs: Tensors, expected: Tensors, rules: Mapping[str, Rules]) -> Alignment:
    """Outputs that cannot be aligned stay as they are, for the comparison to report."""
    result, groups = Alignment(dict(outputs)), dict[tuple[int, ...], list[str]]()
    for name, rule in rules.items():
        if rule.list_axis is not None and name in outputs:
            groups.setdefault(expected[name].shape[: rule.list_axis + 1], []).append(name)
    dropped = 0
    for shape, names in groups.items():
        if all(_same_layout(outputs[name], expected[name], outputs[names[0]], len(shape) - 1) for name in names):
            dropped += _align_list(result, expected, names, len(shape) - 1, rules[names[0]])
    for name, rule in rules.items():
        if rule.counts and dropped and name in outputs and outputs[name].shape == expected[name].shape:
            near = np.abs(outputs[name].astype(np.float64) - expected[name]) <= dropped
            result.outputs[name] = np.where(near, expected[name], outputs[name])
    return result


def _same_layout(output: Array, reference: Array, first: Array, axis: int) -> bool:
    fits = output.shape[:axis] + output.shape[axis + 1 :] == reference.shape[:axis] + reference.shape[axis + 1 :]
    return fits and output.ndim == reference.ndim and output.shape[: axis + 1] == first.shape[: axis + 1]


def _align_list(result: Alignment, expected: Tensors, names: list[str], axis: int, rules: Rules) -> int:
    """Returns how many entries were without a partner."""
    given = {name: result.outputs[name] for name in names}
    widths = [int(np.prod(expected[name].shape[axis + 1 :])) for name in names]
    has_boxes = max(widths) >= BOX_WIDTH
    aligned = {name: expected[name].astype(given[name].dtype) for name in names}
    missing = extra = unexcused = 0
    for row in np.ndindex(*expected[names[0]].shape[:axis]):
        ours, theirs = (
            np.concatenate([side[n][row].reshape(len(side[n][row]), w) for n, w in zip(names, widths)], 1, dtype=float)
            for side in (given, expected)
        )
        score = _score_column(np.concatenate([theirs, ours]), len(theirs), widths)
        partners = _match(ours, theirs, widths, None if has_boxes else score, rules.tie)
        found = partners >= 0
        for name in names:
            aligned[name][row][found] = given[name][row][partners[found]]
        lost, gained = (
            _real(side[left]) for side, left in ((theirs, ~found), (ours, ~np.isin(np.arange(len(ours)), partners)))
        )
        missing, extra = missing + len(lost), extra + len(gained)
        excused = _at_cut_off(lost, gained, _real(theirs), _real(ours), score, rules.tie)
        unexcused += len(lost) + len(gained) - excused
    for name in names:
        # The order of plain scores, such as the five best classes', is part of the answer.
        ordered = not has_boxes and given[name].dtype.kind == "f" and given[name].shape == aligned[name].shape
        result.outputs[name] = given[name] if ordered else aligned[name]
    result.unmatched[names[0]] = unexcused
    if unexcused > rules.strays:
        result.faults[names[0]] = f"in any order, {missing} entries of its list are missing and {extra} are extra"
    return missing + extra


def _real(entries: Array) -> Array:
    """Without the rows of zeros or of -1 that pad a list to a fixed length."""
    return entries[(entries > 0).any(1) | ~np.isin(entries, (0, -1)).all(1)] if entries.shape[1] > 1 else entries


def _score_column(entries: Array, count: int, widths: list[int]) -> Optional[int]:
    """The likeliest one: sorted in the first `count` entries, from 0 to 1, and not among a box's corners."""
    width_of = np.repeat(widths, widths)
    position = np.concatenate([np.arange(width) for width in widths])
    descending = np.all(np.diff(entries[:count], axis=0) <= 0, axis=0).tolist()
    unit = np.all((entries >= 0) & (entries <= 1), axis=0).tolist()
    likely = (entries % 1 != 0).any(0) & (width_of != BOX_WIDTH) & np.logical_or(descending, unit)
    columns = [int(column) for column in np.flatnonzero(likely)]
    return max(columns, key=lambda c: (unit[c], descending[c], width_of[c] == 1, position[c] == 4), default=None)


def _match(ours: Array, theirs: Array, widths: list[int], tied: Optional[int], tie: float) -> Array:
    """For each of `theirs`, the index of the nearest of `ours` that is still free, or -1.

    Columns of whole numbers are classes or indices, and must be equal. Entries must tie in the column `tied`.
    """
    both = np.concatenate([theirs, ours])
    scale = np.abs(theirs).max(0, initial=0.0)
    labels = (both % 1 == 0).all(0) & (np.repeat(widths, widths) != BOX_WIDTH)
    scale = np.where(labels | (scale == 0), 1.0, scale)
    if tied is not None:
        scale[tied] = max(scale[tied], 1.0) * max(tie, 1e-9) / _MAX_DISTANCE
    ours, theirs = ours / scale, theirs / scale
    partners, free = np.full(len(theirs), -1), np.ones(len(ours), bool)
    # Close pairs go first, so that an entry without a partner does not take its neighbour's.
    for reach in (_MAX_DISTANCE / 100, _MAX_DISTANCE / 10, _MAX_DISTANCE):
        for index in np.flatnonzero(partners < 0):
            candidates = np.flatnonzero(free)
            if index < len(ours) and free[index] and (ours[index] == theirs[index]).all():
                candidates = np.array([index])
            distances = np.abs(ours[candidates] - theirs[index]).max(1, initial=0.0)
            if (distances <= reach).any():
                partners[index] = candidates[np.nanargmin(distances)]
                free[partners[index]] = False
    return partners


def _at_cut_off(lost: Array, gained: Array, theirs: Array, ours: Array, score: Optional[int], tie: float) -> int:
    """How many of the unmatched entries have the lowest score, where the list is full or a threshold may lie."""
    if score is None or not len(lost) + len(gained):
        return 0
    lowest = min(side[:, score].min(initial=np.inf) for side in (theirs, ours))
    slack = tie * max(abs(lowest), 1.0)
    last_lost, last_gained = (int(np.count_nonzero(side[:, score] <= lowest + 2 * slack)) for side in (lost, gained))
    limit = max(1, int(_AT_CUT_OFF_SHARE * len(theirs)))
    threshold = round(lowest / _THRESHOLD_STEP) * _THRESHOLD_STEP
    if len(ours) != len(theirs) and abs(lowest - threshold) <= slack and 0 <= threshold <= _HIGHEST_THRESHOLD:
        return min(last_lost, limit) + min(last_gained, limit)
    return 2 * min(last_lost, last_gained, limit, len(theirs) - len(lost))
