"""Matches the names that labelled data uses to a release's classes."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict

from edgehaul_core.errors import UsageError
from edgehaul_core.suggestions import suggest
from edgehaul_core.vision.recipe import Postprocessing

_MAX_NAMED = 5


class ClassNames:
    """A name matches a label whatever its case and its separators, or else a WordNet id, or one of its synonyms.

    Among labels that differ only in that way, such as `a` and `A`, it matches the one that is spelled as it is.
    """

    def __init__(self, recipe: Postprocessing) -> None:
        self._labels = recipe.labels
        self._exact, self._loose = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
        for index, label in enumerate(recipe.labels):
            self._exact[_plain(label)].add(index)
            for synonym in label.split(","):
                self._loose[_plain(synonym)].add(index)
        for index, (label, wordnet_id) in enumerate(zip(recipe.labels, recipe.label_ids or (), strict=False)):
            self._exact[wordnet_id].add(index)
            self._exact[_plain(f"{wordnet_id} {label}")].add(index)

    def indices_of(self, name: str) -> set[int]:
        found = self._exact.get(_plain(name)) or self._loose.get(_plain(name)) or set()
        return {index for index in found if self._labels[index] == name.strip()} or found

    def unknown(self, names: list[str], what: str) -> UsageError:
        listed = ", ".join(map(repr, names[:_MAX_NAMED])) + ", ..." * (len(names) > _MAX_NAMED)
        return UsageError(
            f"{len(names)} {what} are not among the release's {len(self._labels)} labels: {listed}",
            hint=suggest(names[0], self._labels) if self._labels else "Push the model with --labels.",
        )


def _plain(name: str) -> str:
    """macOS stores the accents of file names apart from their letters."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name)).strip().casefold()
