"""A detector's data: a COCO annotation file. pycocotools computes the figures."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import islice
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from edgehaul.samples.labelled.average_precision import MatchedBoxes
from edgehaul.samples.labelled.class_names import ClassNames
from edgehaul.samples.labelled.scoring import ClassScore, Found, PictureOutcome, Scorer, Scores
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.vision.postprocess import DEFAULT_DETECTIONS
from edgehaul_core.vision.recipe import Postprocessing

MAX_BYTES = 2**30
_MAX_AREA = 1e10
"""pycocotools ignores a larger box."""
_BATCH = 32


class CocoData:
    """Pictures and categories are numbered anew, from 0."""

    top = DEFAULT_DETECTIONS

    def __init__(self, path: Path) -> None:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} passes the 1 GiB that an annotation file may have")
        try:
            data = json.loads(path.read_bytes())
            pictures = {image["id"]: number for number, image in enumerate(sorted(data["images"], key=_id))}
            names = [str(image["file_name"]).replace("\\", "/") for image in sorted(data["images"], key=_id)]
            categories = {each["id"]: number for number, each in enumerate(sorted(data["categories"], key=_id))}
            self._names = [str(each["name"]) for each in sorted(data["categories"], key=_id)]
            truths: list[tuple[Any, ...]] = [
                (
                    pictures[each["image_id"]],
                    categories[each["category_id"]],
                    int(each.get("iscrowd") or 0),
                    *_box(each),
                )
                for each in data["annotations"]
            ]
            # A row for each true box, in the order of the pictures.
            self._truths = np.array(sorted(truths, key=lambda row: row[0]), np.float64)
            self._counts = Counter(category for _, category, crowd, *_ in truths if not crowd)
            self._used = {row[1] for row in truths}
            if len(pictures) != len(names) or not self._counts:
                raise ValueError("it has no boxes, or two images with one id")
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"it lacks the key or id {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"{path} is not a COCO annotation file: {cause}") from error
        folder = _pictures_folder(path, names[0])
        self.files = [str(folder / name) for name in names]

    def scorer(self, recipe: Postprocessing) -> Scorer:
        return partial(self._score, self._categories_by_class(recipe))

    def _score(self, categories: dict[int, int], predictions: Iterable[Found]) -> Scores:
        matched, outcomes, stream = MatchedBoxes(), list[PictureOutcome](), iter(predictions)
        while batch := list(islice(stream, _BATCH)):
            pictures = range(len(outcomes), len(outcomes) + len(batch))
            found = [
                _placed(picture, categories[each["index"]], left, top, right - left, bottom - top, score=each["score"])
                for picture, boxes in zip(pictures, batch, strict=True)
                for each in boxes
                if each["index"] in categories
                for left, top, right, bottom in [each["box"]]
            ]
            for hits, true, false in matched.add(pictures, self._truths_in(pictures), found).tolist():
                outcomes.append(PictureOutcome(hits - false, f"{hits} of {true} found, {false} false"))
        counts = self._counts
        precision = np.array([matched.precision(category, count) for category, count in counts.items()])
        classes = [
            ClassScore(self._names[category], float(own.mean()), counts[category])
            for category, own in zip(counts, precision, strict=True)
        ]
        return Scores({"mAP": float(precision.mean()), "mAP at 0.5": float(precision[:, 0].mean())}, classes, outcomes)

    def _truths_in(self, pictures: range) -> list[dict[str, Any]]:
        start, stop = np.searchsorted(self._truths[:, 0], [pictures.start, pictures.stop])
        rows = self._truths[start:stop].tolist()
        return [_placed(int(picture), int(kind), *box, iscrowd=int(bool(crowd))) for picture, kind, crowd, *box in rows]

    def _categories_by_class(self, recipe: Postprocessing) -> dict[int, int]:
        """A model with no labels is taken to number the categories in the order of their ids, as YOLO does."""
        if not recipe.labels:
            if recipe.class_count not in (None, len(self._names)):
                raise UsageError(
                    f"there are {len(self._names)} categories, and the model has {recipe.class_count} classes and "
                    "no labels",
                    hint="Push the model with --labels.",
                )
            return {number: number for number in range(len(self._names))}
        classes, used = ClassNames(recipe), self._used
        if unknown := [self._names[each] for each in sorted(used) if not classes.indices_of(self._names[each])]:
            raise classes.unknown(unknown, "categories")
        # Some tools add a category with no boxes, under the name of another.
        in_order = sorted(range(len(self._names)), key=used.__contains__)
        return {index: category for category in in_order for index in classes.indices_of(self._names[category])}


def _id(entry: dict[str, Any]) -> Any:
    return entry["id"]


def _box(annotation: dict[str, Any]) -> list[float]:
    _, _, width, height = box = list(map(float, annotation["bbox"]))
    if not (all(map(isfinite, box)) and abs(width * height) < _MAX_AREA):
        raise ValueError(f"{box} is no box")
    return box


def _placed(picture: int, category: int, *box: float, **more: float) -> dict[str, Any]:
    return {"image_id": picture, "category_id": category, "bbox": list(box), "area": abs(box[2] * box[3]), **more}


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
