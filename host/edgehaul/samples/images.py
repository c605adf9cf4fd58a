"""Turning a picture into the tensor that a model takes."""

from __future__ import annotations

import threading
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgehaul.samples.options import ImageOptions
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import NUMERIC_DTYPES, Array, Dimension, TensorSpec

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

MAX_PIXELS = 80_000_000
_changing_warnings = threading.Lock()
"""`catch_warnings` changes the whole process, and two threads in it would leave every warning switched off."""
_NEARLY_WHITE = 240
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


@dataclass(frozen=True)
class _Layout:
    """The layout of a picture in a tensor. None is a dynamic size."""

    channels_first: bool
    channels: int | None
    height: int | None
    width: int | None


def read_image(path: Path, spec: TensorSpec, options: ImageOptions) -> Array:
    """The picture in the layout, size and type of `spec`, repeated to fill a fixed batch."""
    shape = spec.shape if spec.shape is not None else (None,) * 4
    layout = _layout(spec, shape)
    pixels = _decode(path, layout)
    if options.bgr and pixels.shape[2] >= 3:
        pixels[..., :3] = pixels[..., 2::-1].copy()
    tensor = _scaled(pixels, spec, options)
    if layout.channels_first:
        tensor = tensor.transpose(2, 0, 1)
    if len(shape) == 4:
        return np.repeat(tensor[np.newaxis], _fixed(shape[0]) or 1, axis=0)
    return tensor if len(shape) == 3 else tensor[0]


def _fixed(size: Dimension) -> int | None:
    return size if isinstance(size, int) else None


def _layout(spec: TensorSpec, shape: tuple[Dimension, ...]) -> _Layout:
    if spec.is_packed:
        raise InvalidInputError(
            f"{spec.name!r} is a packed buffer, such as YUV: save its {spec.size_bytes} bytes as an .npy"
        )
    sizes = [_fixed(size) for size in shape]
    candidates = []
    if len(sizes) in (3, 4):
        first, middle, last = sizes[-3:]
        candidates = [_Layout(True, first, middle, last), _Layout(False, last, first, middle)]
    elif len(sizes) == 2 and sizes.count(None) != 1:
        candidates = [_Layout(True, 1, sizes[0], sizes[1])]
    candidates = [c for c in candidates if c.channels is None or c.channels in _MODES]
    if len(sizes) < 4:
        # [1, 784] and [1, 1, 257] are rows of features, not pictures one pixel high.
        candidates = [c for c in candidates if 1 not in (c.height, c.width)]
    if not candidates or 0 in sizes or spec.dtype not in NUMERIC_DTYPES - {"bool"}:
        raise InvalidInputError(f"{spec.name!r} does not hold a picture with 1, 3 or 4 channels")
    # The label only breaks ties: an .om calls a tensor NCHW or NHWC whatever its shape is.
    return min(candidates, key=lambda c: (c.channels is None, c.channels_first == (spec.layout == "NHWC")))


def _decode(path: Path, layout: _Layout) -> Array:
    """Height x width x channels, as float32 from 0 to 255."""
    from PIL import Image, ImageOps

    try:
        # Pillow warns of odd metadata, and of sizes that MAX_PIXELS refuses anyway.
        with (
            _changing_warnings,
            warnings.catch_warnings(action="ignore"),
            Image.open(path, formats=["PNG", "JPEG", "BMP", "WEBP", "TIFF"]) as file,
        ):
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"it is {file.width} x {file.height}, and the limit is {MAX_PIXELS:,} pixels")
            if file.format == "TIFF" and file.mode in ("I", "F"):
                raise ValueError("its 32-bit or signed values have no fixed range; save them as an .npy")
            picture = ImageOps.exif_transpose(file) or file
            size = (layout.width or picture.width, layout.height or picture.height)
            channels = layout.channels or (1 if Image.getmodebase(picture.mode) == "L" else 3)
            if picture.mode.startswith("I"):
                # Converting 16-bit grey to an 8-bit mode would clip it rather than scale it.
                grey = Image.fromarray(np.asarray(picture, np.float32) / np.float32(257))
                plane = np.asarray(grey.resize(size, Image.Resampling.BILINEAR))
                return np.stack([plane, plane, plane, np.full_like(plane, 255)][:channels], axis=2)
            if channels != 4 and picture.has_transparency_data:
                picture = _on_a_background(picture.convert("RGBA"))
            resized = picture.convert(_MODES[channels]).resize(size, Image.Resampling.BILINEAR)
            return np.array(resized, np.float32).reshape(size[1], size[0], channels)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InvalidInputError(f"the picture cannot be read: {error}") from error


def _on_a_background(picture: Picture) -> Picture:
    """Flatten onto white, as viewers do, or onto black if the drawing is white. A uniform alpha is ignored."""
    from PIL import Image

    if len(set(picture.getchannel("A").getextrema())) == 1:
        return picture
    shown = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if np.asarray(shown).min() < _NEARLY_WHITE:
        return shown
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture)


def _scaled(pixels: Array, spec: TensorSpec, options: ImageOptions) -> Array:
    if np.dtype(spec.dtype).kind != "f":
        if options.mean or options.std:
            raise InvalidInputError(f"--mean and --std need a float tensor, and {spec.name!r} is {spec.dtype}")
        levels = pixels * 257 if spec.dtype == "uint16" else pixels - 128 if spec.dtype == "int8" else pixels
        return np.asarray(np.rint(levels), spec.dtype)
    channels = pixels.shape[2]
    for flag, values in (("--mean", options.mean), ("--std", options.std)):
        if len(values) not in (0, 1, channels):
            raise InvalidInputError(f"{flag} has {len(values)} values, but {spec.name!r} has {channels} channel(s)")
    if max((*options.mean, *options.std), default=0) <= 1:
        pixels = pixels / np.float32(255)
    mean, std = np.array(options.mean or 0, np.float32), np.array(options.std or 1, np.float32)
    return np.asarray((pixels - mean) / std)
