"""A detector's data: a COCO annotation file. pycocotools computes the figures."""

from __future__ import annotations

import io
import json
import threading
from collections import Counter
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgehaul.performance.accuracy.class_names import ClassNames
from edgehaul.performance.accuracy.scoring import ClassScore, Found, PictureOutcome, Scores
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.vision.postprocess import DEFAULT_DETECTIONS
from edgehaul_core.vision.recipe import Postprocessing

MAX_BYTES = 2**30
_MAX_AREA = 1e10
"""pycocotools ignores a larger box."""
_silencing = threading.Lock()
"""pycocotools prints its progress, and `redirect_stdout` changes the whole process."""


class CocoData:
    """Pictures, categories and boxes are numbered anew, because pycocotools takes a box's id of 0 for no match."""

    top = DEFAULT_DETECTIONS

    def __init__(self, path: Path, recipe: Postprocessing) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} passes the 1 GiB that an annotation file may have")
        try:
            data = json.loads(path.read_bytes())
            pictures = {image["id"]: number for number, image in enumerate(sorted(data["images"], key=_id))}
            names = [str(image["file_name"]).replace("\\", "/") for image in sorted(data["images"], key=_id)]
            categories = {each["id"]: number for number, each in enumerate(sorted(data["categories"], key=_id))}
            self._names = [str(each["name"]) for each in sorted(data["categories"], key=_id)]
            self._truths = [
                _box(number, pictures[each["image_id"]], categories[each["category_id"]], each["bbox"])
                | {"iscrowd": int(each.get("iscrowd") or 0)}
                for number, each in enumerate(data["annotations"], 1)
            ]
            if len(pictures) != len(names) or all(each["iscrowd"] for each in self._truths):
                raise ValueError("it has no boxes, or two images with one id")
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"it lacks the key or id {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"{path} is not a COCO annotation file: {cause}") from error
        folder = _pictures_folder(path, names[0])
        self.files = [folder / name for name in names]
        self._categories = self._categories_by_class(recipe)

    def score(self, predictions: Iterable[Found]) -> Scores:
        found: list[dict[str, Any]] = []
        for picture, boxes in enumerate(predictions):
            for each in boxes:
                if (category := self._categories.get(each["index"])) is not None:
                    left, top, right, bottom = each["box"]
                    box = _box(len(found) + 1, picture, category, [left, top, right - left, bottom - top])
                    found.append(box | {"score": each["score"]})
        with _silencing, redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self._indexed(self._truths), self._indexed(found), "bbox")
            settings = evaluation.params
            settings.areaRng, settings.maxDets = settings.areaRng[:1], settings.maxDets[-1:]
            evaluation.evaluate()
            evaluation.accumulate()
        # By IoU, recall and category. A category with no true box has -1.
        precision = np.asarray(evaluation.eval["precision"])[..., 0, 0]
        counts = Counter(each["category_id"] for each in self._truths if not each["iscrowd"])
        classes = [ClassScore(self._names[each], float(precision[..., each].mean()), counts[each]) for each in counts]
        known = precision[..., sorted(counts)]
        return Scores(
            {"mAP": float(known.mean()), "mAP at 0.5": float(known[0].mean())}, classes, self._outcomes(evaluation)
        )

    def _outcomes(self, evaluation: Any) -> list[PictureOutcome]:
        tallies = np.zeros((len(self.files), 3), int)
        for each in filter(None, evaluation.evalImgs):
            counted, matched = ~each["dtIgnore"][0].astype(bool), each["dtMatches"][0] > 0
            tallies[each["image_id"]] += (
                (counted & matched).sum(),
                (each["gtIgnore"] == 0).sum(),
                (counted & ~matched).sum(),
            )
        return [
            PictureOutcome(hits - false, f"{hits} of {true} found, {false} false")
            for hits, true, false in tallies.tolist()
        ]

    def _indexed(self, boxes: list[dict[str, Any]]) -> Any:
        indexed: Any = COCO()
        images, categories = ([{"id": number} for number in range(len(each))] for each in (self.files, self._names))
        indexed.dataset = {"images": images, "categories": categories, "annotations": boxes}
        indexed.createIndex()
        return indexed

    def _categories_by_class(self, recipe: Postprocessing) -> dict[int, int]:
        """A model with no labels is taken to number the categories in the order of their ids, as YOLO does."""
        if not recipe.labels:
            return {number: number for number in range(len(self._names))}
        classes, used = ClassNames(recipe), {each["category_id"] for each in self._truths}
        if unknown := [self._names[each] for each in sorted(used) if not classes.indices_of(self._names[each])]:
            raise classes.unknown(unknown, "categories")
        # Some tools add a category with no boxes, under the name of another.
        in_order = sorted(range(len(self._names)), key=used.__contains__)
        return {index: category for category in in_order for index in classes.indices_of(self._names[category])}


def _id(entry: dict[str, Any]) -> Any:
    return entry["id"]


def _box(number: int, picture: int, category: int, box: Iterable[float]) -> dict[str, Any]:
    left, top, width, height = map(float, box)
    if not (np.isfinite([left, top, width, height]).all() and abs(width * height) < _MAX_AREA):
        raise ValueError(f"{[left, top, width, height]} is no box")
    place = {"id": number, "image_id": picture, "category_id": category}
    return {**place, "bbox": [left, top, width, height], "area": abs(width * height)}


def _pictures_folder(path: Path, first: str) -> Path:
    """`instances_val2017.json` names its pictures' folder."""
    here, split = path.absolute().parent, path.stem.rpartition("_")[2]
    places = [
        root / below for root in (here, here.parent) for below in ("", "images", split, f"images/{split}", "data")
    ]
    for folder in places:
        if (folder / first).is_file():
            return folder
    raise NotFoundError(f"there is no picture {first!r} for {path}", hint="Put the pictures beside it, or in images/.")
