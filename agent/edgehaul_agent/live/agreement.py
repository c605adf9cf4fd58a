"""Whether two releases gave the same answer to a request, as far as an application would care."""

from __future__ import annotations

import numpy as np

from edgehaul_client import PICTURE
from edgehaul_core.comparison.slices import whole_rms
from edgehaul_core.tensors import Array, Tensors

_MAX_DIFFERENCE = 0.1
"""Of the earlier answer's size, which is a signal-to-noise ratio of 20 dB."""
_MAX_CHANGED_SHARE = 0.25
_MIN_IOU = 0.5
_SURE_SCORE = 0.5


def with_nan(tensors: Tensors) -> list[str]:
    return [name for name, array in tensors.items() if _nan_in(array).any()]


def with_new_nan(inputs: Tensors, earlier: Tensors, new: Tensors) -> list[str]:
    """The outputs that hold NaN where the earlier release's do not. NaN that the caller sent may spread further."""

    def is_worse(name: str) -> bool:
        was, now = _nan_in(earlier.get(name, np.zeros(()))), _nan_in(new[name])
        return not was.any() or (was.shape == now.shape and bool((now & ~was).any()) and _are_finite(inputs))

    return list(filter(is_worse, with_nan(new)))


def is_usable(inputs: Tensors, outputs: Tensors) -> bool:
    """Whether an answer's NaN, if it has any, can be padding: it fills no output, and is not from the inputs."""
    return all(_are_finite(inputs) and not np.isnan(outputs[name]).all() for name in with_nan(outputs))


def _nan_in(array: Array) -> Array:
    return np.asarray(np.isnan(array)) if array.dtype.kind == "f" else np.zeros(array.shape, bool)


def _are_finite(tensors: Tensors) -> bool:
    return all(np.isfinite(array).all() for array in tensors.values() if array.dtype.kind == "f")


@np.errstate(all="ignore")
def agree(inputs: Tensors, earlier: Tensors, new: Tensors, *, classifies: bool) -> bool:
    """With `classifies`, the release's task says that its outputs are class scores."""
    if earlier.keys() - new.keys():
        return False
    if PICTURE not in inputs:
        return all(_same_output(earlier[name], new[name], classifies) for name in earlier)
    if "box" in earlier:
        return _finds_all_of(new, earlier) and _finds_all_of(earlier, new)
    return bool(earlier["label"][:1].tolist() == new["label"][:1].tolist())


def _same_output(earlier: Array, new: Array, classifies: bool) -> bool:
    if earlier.shape != new.shape or not earlier.size:
        return earlier.shape == new.shape
    if earlier.dtype.kind not in "fiu" or new.dtype.kind not in "fiu":
        return _same_labels(earlier, new)
    if earlier.ndim == 4 and earlier.shape[2:] == (1, 1):  # Scores that a global pooling left.
        earlier, new = earlier[..., 0, 0], new[..., 0, 0]
    if earlier.ndim and earlier.shape[-1] > 1 and (classifies or _are_probabilities(earlier)):
        return _same_labels(earlier.argmax(-1), new.argmax(-1))
    if earlier.dtype.kind != "f" and earlier.itemsize > 1:
        return _same_labels(earlier, new)
    before, after = (np.nan_to_num(each.astype(np.float64), posinf=0.0, neginf=0.0) for each in (earlier, new))
    return whole_rms(after - before) <= _MAX_DIFFERENCE * whole_rms(before)


def _are_probabilities(array: Array) -> bool:
    return array.dtype.kind == "f" and array.min() >= 0 and bool(np.allclose(array.sum(-1), 1, atol=0.01))


def _same_labels(earlier: Array, new: Array) -> bool:
    """The commonest label, such as a detector's background, must not outvote the others."""
    earlier, new = np.ravel(earlier), np.ravel(new)
    labels, counts = np.unique(earlier, return_counts=True)
    usual = labels[counts.argmax()]
    return bool(np.sum(earlier != new) <= _MAX_CHANGED_SHARE * np.sum((earlier != usual) | (new != usual)))


def _finds_all_of(found: Tensors, wanted: Tensors) -> bool:
    """Boxes with a low score come and go at the threshold, so only the sure ones must have a match."""
    boxes = found["box"].reshape(-1, 4)
    for label, score, box in zip(wanted["label"], wanted["score"], wanted["box"]):
        overlap = np.clip(np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2]), 0, None).prod(1)
        union = (boxes[:, 2:] - boxes[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - overlap
        if score >= _SURE_SCORE and not np.any((found["label"] == label) & (overlap >= _MIN_IOU * union)):
            return False
    return True
