"""Predictions for picture files, and copies of the pictures with the predictions drawn in."""

from __future__ import annotations

import colorsys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from edgehaul.common.paths import require_output_file
from edgehaul.device import Device
from edgehaul.samples.load import PICTURE_SUFFIXES, sample_files
from edgehaul_client import Predictions
from edgehaul_core.errors import InvalidInputError, UsageError
from edgehaul_core.files import replacing
from edgehaul_core.vision.decode import decode, flattened

_GOLDEN_RATIO = 0.618


class PictureResult(NamedTuple):
    file: Path
    predictions: Predictions
    drawn: Path | None


def predict_files(
    device: Device, name: str, given: Sequence[Path], output: Path | None, top: int | None
) -> Iterator[PictureResult]:
    """`given` are files and folders. `output` is a file for one picture, if it has a picture's suffix, or a folder."""
    files = [file for path in given for file in sample_files(path)]
    for file, drawn in zip(files, _destinations(output, files) if output else [None] * len(files), strict=True):
        try:
            predictions = device.predict(name, file, top=top, live=False)
        except InvalidInputError as error:
            raise InvalidInputError(f"{file}: {error.message}", hint=error.hint) from error
        if drawn:
            _draw(file, predictions, drawn)
        yield PictureResult(file, predictions, drawn)


def _destinations(output: Path, files: list[Path]) -> list[Path]:
    if output.suffix.lower() in PICTURE_SUFFIXES and not output.is_dir():
        if len(files) > 1:
            raise UsageError(f"{output} is one file, and there are {len(files)} pictures", hint="Name a folder.")
        require_output_file(output, sources=files)
        return [output]
    counts = Counter(file.name.casefold() for file in files)
    names = [f"{n}-{file.name}" if counts[file.name.casefold()] > 1 else file.name for n, file in enumerate(files, 1)]
    if output.is_dir() and any(
        output.samefile(folder) for folder in {file.parent for file in files} if folder.exists()
    ):
        raise UsageError(f"writing to {output} would replace the pictures", hint="Name another folder.")
    output.mkdir(exist_ok=True)
    return [output / (name if name.lower().endswith(PICTURE_SUFFIXES) else f"{name}.png") for name in names]


def _draw(file: Path, predictions: Predictions, output: Path) -> None:
    with file.open("rb") as opened:
        picture, _ = decode(opened, lambda _: 1, lambda _: None)
    if picture.mode.startswith("I"):
        picture = picture.convert("I").point(lambda level: level / 257)
    picture = flattened(picture).convert("RGB")
    size = max(min(picture.size) // 32, 12)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(size)
    for rank, prediction in reversed(list(enumerate(predictions))):
        hue = prediction["index"] * _GOLDEN_RATIO % 1
        colour = tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.7, 1))
        corner = (0.0, rank * 1.3 * size)
        if box := prediction.get("box"):
            draw.rectangle(box, outline=colour, width=size // 6)
            corner = (box[0], max(box[1] - 1.2 * size, 0))
        text = f"{prediction['label']} {prediction['score']:.2f}"
        draw.rectangle(draw.textbbox(corner, text, font), colour)
        draw.text(corner, text, "black", font)
    with replacing(output) as draft:
        picture.save(draft, Image.registered_extensions()[output.suffix.lower()])
