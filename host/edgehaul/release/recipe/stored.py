"""The recipe that a compiled or tuned file keeps: in its ONNX metadata, or beside a file that has no place for it."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul.compiler.report import RECIPE_KEY
from edgehaul_core.errors import StorageError
from edgehaul_core.files import replacing, sha256_of
from edgehaul_core.formats import ModelHeader, OnnxHeader
from edgehaul_core.formats.onnx.graph import read_metadata
from edgehaul_core.serialization import from_versioned, to_versioned
from edgehaul_core.vision.recipe import Preprocessing, Recipe

SCHEMA = 1
_MAX_BYTES = 16 * 2**20


@dataclass(frozen=True)
class StoredRecipe:
    """`model_digest` ties a file of its own to the model, which may have been replaced since."""

    recipe: Recipe
    model_digest: str | None = None


def recipe_text(recipe: Recipe, model_digest: str | None = None) -> str:
    return json.dumps(to_versioned(StoredRecipe(replace(recipe, taken=()), model_digest), SCHEMA), sort_keys=True)


def worth_keeping(recipe: Recipe | None) -> Recipe | None:
    """None for a recipe that only says what was not taken. Kept, it would hide those files once they are mended."""
    is_plain = (
        recipe
        and not recipe.predictions
        and replace(recipe.pictures, steps=None, yuv=None, on_chip=None) == Preprocessing()
    )
    return None if is_plain else recipe


def write_beside(model: Path, recipe: Recipe | None) -> str | None:
    """Return the file that was written. An ONNX model needs none, as the compiler writes into its metadata."""
    if model.suffix.lower() == ".onnx":
        return None
    path = _beside(model)
    try:
        if (recipe := worth_keeping(recipe)) is None:
            path.unlink(missing_ok=True)
            return None
        with replacing(path) as draft:
            draft.write_text(recipe_text(recipe, sha256_of(model)), encoding="utf-8")
    except OSError as error:
        raise StorageError(f"{path} cannot be written: {error.strerror}", hint="Choose another output.") from error
    return str(path)


def read_stored(model: Path, header: ModelHeader) -> Recipe | None:
    """Raises ValueError or UsageError if there is one that cannot be used."""
    if isinstance(header, OnnxHeader):
        text = read_metadata(model, RECIPE_KEY)
    elif (path := _beside(model)).is_file():
        with path.open("rb") as file:
            text = file.read(_MAX_BYTES).decode()
    else:
        text = None
    if text is None:
        return None
    stored = from_versioned(StoredRecipe, json.loads(text), SCHEMA)
    if stored.model_digest and stored.model_digest != sha256_of(model):
        raise ValueError(f"{_beside(model).name} was written for another model")
    return stored.recipe


def _beside(model: Path) -> Path:
    return model.with_name(f"{model.name}.recipe.json")
