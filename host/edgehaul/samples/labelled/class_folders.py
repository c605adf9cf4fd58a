"""A classifier's data: a folder with one subfolder of pictures for each label."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable
from functools import partial
from itertools import filterfalse
from pathlib import Path

from edgehaul.samples.labelled.class_names import ClassNames
from edgehaul.samples.labelled.scoring import ClassScore, Found, PictureOutcome, Scorer, Scores
from edgehaul.samples.load import PICTURE_SUFFIXES
from edgehaul_core.errors import UsageError
from edgehaul_core.vision.recipe import Postprocessing


class ClassFolders:
    top = 5

    def __init__(self, root: Path) -> None:
        folders = sorted(each for each in root.iterdir() if each.is_dir() and not _is_hidden(each.name))
        pictures = {folder.name: _pictures_in(folder) for folder in folders}
        self.files = [file for files in pictures.values() for file in files]
        if not self.files:
            raise UsageError(f"no subfolder of {root} holds a picture", hint="Give one subfolder for each label.")
        self._names = [name for name, files in pictures.items() for _ in files]
        self._folders = list(pictures)

    def scorer(self, recipe: Postprocessing) -> Scorer:
        return partial(self._score, _indices(self._folders, set(self._names), recipe))

    def _score(self, indices: dict[str, set[int]], predictions: Iterable[Found]) -> Scores:
        outcomes, right, in_top = [], Counter[str](), 0
        for name, found in zip(self._names, predictions, strict=True):
            hits = [each["index"] in indices[name] for each in found]
            right[name] += (is_right := any(hits[:1]))
            in_top += any(hits)
            outcomes.append(PictureOutcome(is_right, found[0]["label"] if found else "nothing"))
        classes = [ClassScore(name, right[name] / count, count) for name, count in Counter(self._names).items()]
        return Scores({"top-1": right.total() / len(outcomes), "top-5": in_top / len(outcomes)}, classes, outcomes)


def _indices(names: list[str], used: set[str], recipe: Postprocessing) -> dict[str, set[int]]:
    """Folders are named by label or by index. A model with no labels can also have them in torchvision's order."""
    classes = ClassNames(recipe)
    found = {name: classes.indices_of(name) for name in names}
    if not (unknown := [name for name in names if name in used and not found[name]]):
        return found
    count = len(recipe.labels) or recipe.class_count
    if all(name.strip().isdecimal() for name in names):
        if count and (highest := max(map(int, names))) >= count:
            raise UsageError(f"a folder is named {highest}, and the model's {count} classes are counted from 0")
        return {name: {int(name)} for name in names}
    if recipe.labels:
        raise classes.unknown(unknown, "folders")
    if len(names) != count:
        raise UsageError(
            f"there are {len(names)} folders, and the model has {count or 'other'} classes and no labels",
            hint="Push the model with --labels, or name each folder by its class's index.",
        )
    return {name: {index} for index, name in enumerate(names)}


def _pictures_in(folder: Path) -> list[str]:
    found = []
    for place, folders, names in os.walk(folder):
        folders[:] = filterfalse(_is_hidden, folders)
        found += [
            f"{place}{os.sep}{name}"
            for name in filterfalse(_is_hidden, names)
            if name.lower().endswith(PICTURE_SUFFIXES)
        ]
    return sorted(found)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
