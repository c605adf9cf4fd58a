"""The encoded pictures of a release's check, and the tensors that the host makes of them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from edgehaul_core.errors import InvalidInputError, UnsupportedModelError, UsageError
from edgehaul_core.formats import ModelHeader
from edgehaul_core.manifest import File, Sample
from edgehaul_core.tensor_bytes import write_npz
from edgehaul_core.tensors import Tensors
from edgehaul_core.vision.postprocess import Postprocessor
from edgehaul_core.vision.preprocess import PicturePlacement, Preprocessor
from edgehaul_core.vision.recipe import Postprocessing, Recipe

_SIZES = {"jpg": (1280, 960), "png": (192, 256)}
"""One is wide and large enough to be decoded at a lower size, and one is tall. A model of free size needs multiples of
64, and gets only the small one's size."""


def write_pictures(recipe: Recipe, header: ModelHeader, folder: Path) -> tuple[tuple[Sample, ...], dict[File, Path]]:
    """Raises UsageError if the recipe does not fit the model of `header`, which is the one that the device loads."""
    if len(header.inputs) != 1:
        return (), {}
    samples, files, spec = [], dict[File, Path](), header.inputs[0]
    is_free = not (recipe.pictures.size or all(isinstance(size, int) for size in (spec.shape or (None,))[-3:]))
    try:
        preprocessor = Preprocessor(spec, recipe.pictures)
        for suffix, size in _SIZES.items():
            picture, expected = folder / f"picture.{suffix}", folder / f"picture.{suffix}.npz"
            _scene(_SIZES["png"] if is_free else size).save(picture)
            with picture.open("rb") as file:
                tensor, placement = preprocessor.from_file(file)
            write_npz(expected, {spec.name: tensor})
            files |= {File.of(path, f"check/{path.name}"): path for path in (picture, expected)}
            samples.append(Sample(f"check/{picture.name}", f"check/{expected.name}"))
        if recipe.predictions:
            _try_on_zeros(recipe.predictions, header, placement)
    except (InvalidInputError, UnsupportedModelError) as error:
        raise UsageError(error.message, hint=error.hint) from error
    return (tuple(samples), files) if recipe.predictions else ((), {})


def _try_on_zeros(predictions: Postprocessing, header: ModelHeader, placement: PicturePlacement) -> None:
    """Find a wrong count of labels before the transfer, where the shapes are known but for the batch."""
    shapes = {spec.name: spec.shape for spec in header.outputs}
    if missing := [name for name in predictions.outputs if name not in shapes]:
        raise UnsupportedModelError(f"the compiled model has no output {missing[0]!r}")
    zeros: Tensors = {
        name: np.zeros([size if isinstance(size, int) else 1 for size in shape], np.float32)
        for name in predictions.outputs
        if (shape := shapes[name]) and len(shape) > 1 and all(isinstance(size, int) for size in shape[1:])
    }
    if len(zeros) == len(predictions.outputs):
        Postprocessor(predictions).predict(zeros, placement, None)


def _scene(size: tuple[int, int]) -> Image.Image:
    """Flat colours with no symmetry, which show a turned, shifted or swapped picture, and compress well."""
    picture, (width, height) = Image.new("RGB", size, (40, 90, 200)), size
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, height * 5 // 8, width, height), (30, 140, 50))
    draw.rectangle((width // 4, height // 4, width // 2, height * 3 // 4), (230, 40, 20))
    draw.rectangle((width * 5 // 8, height // 8, width * 3 // 4, height * 3 // 8), (255, 255, 255))
    draw.rectangle((width * 9 // 16, height // 2, width * 7 // 8, height * 11 // 16), (0, 0, 0))
    return picture
