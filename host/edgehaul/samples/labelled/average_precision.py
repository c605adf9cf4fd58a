"""COCO's precision by pycocotools, which gets the pictures in small batches so that memory stays flat."""

from __future__ import annotations

import io
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgehaul_core.tensors import Array

_IOU_STEPS = 10
_MATCH = np.dtype([("score", np.float64), ("flags", np.uint8, 3)])
"""What is kept of a detection. Its bits say whether it is matched at each IoU, and then whether it is ignored."""
_silencing = threading.Lock()
"""pycocotools prints its progress, and `redirect_stdout` changes the whole process."""


class MatchedBoxes:
    """Pictures and categories are numbers from 0. A box is a dict of pycocotools, without an id."""

    def __init__(self) -> None:
        self._matches = defaultdict[int, bytearray](bytearray)

    def add(self, pictures: range, truths: Sequence[dict[str, Any]], found: Sequence[dict[str, Any]]) -> Array:
        """Match the boxes of these pictures. Returns each one's hits, true boxes and false boxes, at an IoU of 0.5."""
        tallies = np.zeros((len(pictures), 3), int)
        with _quietly():
            evaluation = _evaluation(pictures, {box["category_id"] for box in (*truths, *found)} or [0], truths, found)
            evaluation.evaluate()
        for each in filter(None, evaluation.evalImgs):
            matched, ignored = each["dtMatches"] > 0, each["dtIgnore"].astype(bool)
            kept = np.empty(len(each["dtScores"]), _MATCH)
            kept["score"], kept["flags"] = each["dtScores"], np.packbits(np.vstack([matched, ignored]).T, axis=1)
            self._matches[int(each["category_id"])] += kept.tobytes()
            hits, false = (matched[0] & ~ignored[0]).sum(), (~matched[0] & ~ignored[0]).sum()
            tallies[each["image_id"] - pictures.start] += hits, (each["gtIgnore"] == 0).sum(), false
        return tallies

    def precision(self, category: int, true_boxes: int) -> Array:
        """By IoU and recall. pycocotools gets the category's detections as those of one picture."""
        kept = np.frombuffer(self._matches[category], _MATCH)
        flags = np.unpackbits(kept["flags"], axis=1, count=2 * _IOU_STEPS).T
        matches = {"dtScores": kept["score"], "dtMatches": flags[:_IOU_STEPS], "dtIgnore": flags[_IOU_STEPS:]}
        with _quietly():
            evaluation = _evaluation([0], [category], [], [])
            evaluation.params.maxDets = [sys.maxsize]
            evaluation.evaluate()
            evaluation.evalImgs = [matches | {"gtIgnore": np.zeros(true_boxes, bool)}]
            evaluation.accumulate()
        return np.asarray(evaluation.eval["precision"])[..., 0, 0, 0]


@contextmanager
def _quietly() -> Iterator[None]:
    with _silencing, redirect_stdout(io.StringIO()):
        yield


def _evaluation(pictures: Iterable[int], categories: Iterable[int], *sides: Sequence[dict[str, Any]]) -> Any:
    """`sides` are the true boxes and the found ones. Ids start at 1, because pycocotools takes 0 for no match."""
    images, kinds = ([{"id": number} for number in each] for each in (pictures, categories))
    indexed: list[Any] = [COCO(), COCO()]
    for side, boxes in zip(indexed, sides, strict=True):
        numbered = [box | {"id": number} for number, box in enumerate(boxes, 1)]
        side.dataset = {"images": images, "categories": kinds, "annotations": numbered}
        side.createIndex()
    evaluation = COCOeval(indexed[0], indexed[1], "bbox")
    settings = evaluation.params
    settings.areaRng, settings.maxDets = settings.areaRng[:1], settings.maxDets[-1:]
    return evaluation
