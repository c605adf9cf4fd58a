"""Decodes a picture with Pillow, upright and without transparency."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgehaul_core.errors import EdgehaulError, InvalidInputError
from edgehaul_core.tensors import Array, dtype_name, format_shape

MAX_PIXELS = 80_000_000
MAX_SIDE = 65_535
_FORMATS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF"]
_ORIENTATION = next(tag for tag, name in ExifTags.TAGS.items() if name == "Orientation")
_TURNED = (5, 6, 7, 8)
_NEARLY_WHITE = 240
_changing_warnings = threading.Lock()
"""`catch_warnings` changes the whole process, and two threads in it would leave every warning switched off."""

Size = tuple[int, int]
"""Width and height."""


def decode(
    file: IO[bytes], least_share: Callable[[Size], float], require_memory: Callable[[int], None]
) -> tuple[Image.Image, Size]:
    """Return the picture and its own size. It may be smaller than that, down to the `least_share` of each side."""
    try:
        with _changing_warnings, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd metadata, and of sizes that are refused here anyway.
            picture: Image.Image = Image.open(file, formats=_FORMATS)
            _require_size(*(stored := picture.size))
            # A PNG may keep its EXIF after its pixels, so asking for it would decode them here.
            orientation = None if picture.format == "PNG" else picture.getexif().get(_ORIENTATION, 1)
        if picture.format == "TIFF" and picture.mode in ("I", "F"):
            raise ValueError("its 32-bit or signed values have no fixed range; save them as an .npy")
        share = least_share(stored[::-1] if orientation in _TURNED else stored)
        if share <= 0.5:
            picture.draft(None, (max(round(stored[0] * share), 1), max(round(stored[1] * share), 1)))
        require_memory(_working_bytes(picture, stored))
        drafted = picture.size != stored
        picture.load()
        if orientation != 1 and picture.getexif().get(_ORIENTATION, 1) != 1:
            picture = ImageOps.exif_transpose(picture) or picture
    except EdgehaulError:
        raise
    except UnidentifiedImageError as error:
        raise InvalidInputError("the picture cannot be read: it is not a JPEG, PNG, BMP, WebP or TIFF file") from error
    except Exception as error:  # Pillow's decoders and its EXIF parser raise many kinds on a damaged file.
        raise InvalidInputError(f"the picture cannot be read: {error}") from error
    return picture, (stored[::-1] if orientation in _TURNED else stored) if drafted else picture.size


def from_frame(frame: Array, bgr: bool) -> Image.Image:
    """A camera's frame: height x width, with an optional last axis of 1, 3 or 4 channels. A fourth is ignored."""
    channels = frame.shape[2] if frame.ndim == 3 else 1
    if frame.dtype != np.uint8 or frame.ndim not in (2, 3) or channels not in (1, 3, 4) or not frame.size:
        raise InvalidInputError(
            f"the frame is {dtype_name(frame)} {format_shape(frame.shape)}",
            hint="Give uint8 [height, width, 3], or [height, width] for grey.",
        )
    _require_size(*(size := (frame.shape[1], frame.shape[0])))
    order = "L" if channels == 1 else ("BGR" if bgr else "RGB") + "X" * (channels - 3)
    return Image.frombytes("L" if channels == 1 else "RGB", size, np.ascontiguousarray(frame).data, "raw", order)


def flattened(picture: Image.Image) -> Image.Image:
    """Flatten onto white, as viewers do, or onto black if the drawing is white. A uniform alpha is ignored."""
    # Pillow 13.1 keeps a PNG's transparent colours in its palette, and earlier versions in `info`.
    mode = picture.palette.mode if picture.mode == "P" and picture.palette else picture.mode
    if mode not in ("RGBA", "LA", "PA") and "transparency" not in picture.info:
        return picture
    picture = picture.convert("RGBA")
    if len(set(picture.getchannel("A").getextrema())) == 1:
        return picture
    shown = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if np.asarray(shown).min() < _NEARLY_WHITE:
        return shown
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture)


def _working_bytes(picture: Image.Image, stored: Size) -> int:
    """Flattening or widening a picture takes several copies, and a progressive JPEG is held whole as coefficients."""
    plain = picture.mode in ("L", "RGB") and picture.format != "WEBP" and "transparency" not in picture.info
    coefficients = 2 * len(picture.getbands()) * stored[0] * stored[1] if picture.info.get("progressive") else 0
    return (4 if plain else 12) * picture.width * picture.height + coefficients


def _require_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        limit = f"{MAX_PIXELS:,} pixels, and {MAX_SIDE:,} on a side"
        raise InvalidInputError(f"the picture cannot be read: it is {width} x {height}, and the limit is {limit}")
