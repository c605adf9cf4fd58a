"""Finds the outputs that list selected entries, such as detections, whose order may differ between runtimes."""

from __future__ import annotations

from dataclasses import dataclass

from edgehaul.check.traits import Traits
from edgehaul_core.comparison.detections import BOX_WIDTH
from edgehaul_core.tensors import Array, Tensors

_MIN_SORTED, _MIN_SORTED_AFTER_TOP_K = 5, 2
"""Fewer scores than this may be in descending order by chance."""
_MIN_QUERIES = 50


@dataclass(frozen=True)
class Listing:
    """`axes` gives the axis of the entries in each list output. `counts` names the outputs that count entries."""

    axes: dict[str, int]
    counts: frozenset[str] = frozenset()


def listing(inputs: Tensors, outputs: Tensors, traits: Traits) -> Listing:
    """Find the list outputs. In case of doubt an output is not a list, so its order must match."""
    numeric = {name: array for name, array in outputs.items() if array.dtype.kind in "fiu"}
    chosen = {name: array for name, array in numeric.items() if traits.of(name).filtered}
    if not chosen:
        ranked = {name: array for name, array in numeric.items() if traits.of(name).ranked}
        chosen = ranked if _are_detections(ranked, _MIN_SORTED_AFTER_TOP_K) or _are_queries(ranked) else {}
    if not chosen and _are_detections(numeric, _MIN_SORTED):
        chosen = numeric
    return _of_entries(inputs, chosen) if chosen else _of_best_classes(numeric, traits)


def _of_best_classes(outputs: Tensors, traits: Traits) -> Listing:
    """Top-k results count as lists only if they include the scores, which show which indices tie."""
    best = {name: array for name, array in outputs.items() if traits.of(name).top_k and array.ndim}
    has_scores = any(array.dtype.kind == "f" for array in best.values())
    return Listing({name: array.ndim - 1 for name, array in best.items() if has_scores})


def _of_entries(inputs: Tensors, outputs: Tensors) -> Listing:
    """Entries run along the first axis, or along the second where the first is the batch."""
    batches = {array.shape[0] for array in inputs.values() if array.ndim > 1}
    arrays = [array for array in outputs.values() if array.ndim]
    if all(array.ndim > 3 for array in arrays):
        return Listing({})
    leads_with_batch = all(array.shape[0] in {1, *batches} for array in arrays)
    if leads_with_batch and any(array.ndim > 2 for array in arrays):
        axis = 1
    elif leads_with_batch and len(arrays[0]) > 1:
        return Listing({})
    else:
        axis = 0
    lengths = {name: array.shape[axis] for name, array in outputs.items() if array.ndim > axis}
    # A single number beside a list of another length is the count of that list's entries.
    unlike = len(set(lengths.values())) > 1
    counts = {name for name in outputs if name not in lengths or (unlike and lengths[name] == 1)}
    return Listing({name: axis for name in lengths if name not in counts}, frozenset(counts))


def _are_detections(outputs: Tensors, least: int) -> bool:
    """Whether the outputs hold boxes, and at least `least` scores in descending order."""
    has_boxes = any(array.ndim in (2, 3) and array.shape[-1] >= BOX_WIDTH for array in outputs.values())
    has_corners = len(outputs) == 1 or any(array.shape[-1:] == (BOX_WIDTH,) for array in outputs.values())
    return has_boxes and has_corners and any(_has_sorted_scores(array, least) for array in outputs.values())


def _are_queries(outputs: Tensors) -> bool:
    """Whether the outputs are the boxes and logits of a transformer that picks its queries by top-k."""
    shapes = [array.shape for array in outputs.values()]
    fits = all(len(shape) == 3 and shape[1] >= _MIN_QUERIES for shape in shapes)
    return fits and len(shapes) > 1 and any(shape[-1] == BOX_WIDTH for shape in shapes)


def _has_sorted_scores(array: Array, least: int) -> bool:
    """Whether the batch's first item has descending scores. In a table, they follow the four box coordinates."""
    if array.dtype.kind != "f" or array.ndim not in (1, 2, 3) or not array.size:
        return False
    if array.ndim == 3 or (array.ndim == 2 and len(array) == 1):
        array = array[0]
    columns = array.reshape(len(array), -1).T
    for column in columns if len(columns) == 1 else columns[BOX_WIDTH : BOX_WIDTH + 2]:
        earlier, later = column[:-1], column[1:]
        if column[0] <= 1 and column[-1] >= 0 and (later <= earlier).all() and (later < earlier).sum() >= least - 1:
            return True
    return False
