"""Turns a picture into the tensor that a model takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensors import NUMERIC_DTYPES, Array, Dimension, TensorSpec, array_spec
from edgehaul_core.vision.decode import Size, decode, flattened, from_frame
from edgehaul_core.vision.recipe import CROP, LETTERBOX, ImageOptions, Preprocessing, pixel_divisor
from edgehaul_core.vision.yuv import holds_yuv420, to_yuv420

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_BORDER = 114
"""The grey around a letterboxed picture, as in YOLO's training."""
_DRAFT_GAP = 2


class PicturePlacement(NamedTuple):
    """A picture of size `own` was resized to `resized`, and its corner put at `corner` in an input of size `input`."""

    own: Size
    resized: Size
    corner: tuple[int, int]
    input: Size


@dataclass(frozen=True)
class _Layout:
    """The layout of a picture in a tensor. None is a dynamic size."""

    channels_first: bool
    channels: int | None
    height: int | None
    width: int | None


class Preprocessor:
    """Makes tensors in the layout, size and type of `spec`, repeated to fill a fixed batch. Threads may share it.

    Construction and both methods raise InvalidInputError. `require_memory` may refuse to decode that many bytes.
    """

    def __init__(
        self, spec: TensorSpec, options: ImageOptions, require_memory: Callable[[int], None] = lambda _: None
    ) -> None:
        self._spec = spec = array_spec(spec)
        self._require_memory = require_memory
        options = options if isinstance(options, Preprocessing) else Preprocessing().under(options)
        if options.on_chip and spec.dtype == "uint8":
            options = replace(options, mean=(), std=(), bgr=False)
        self._options = options
        self._shape = spec.shape if spec.shape is not None else (None,) * 4
        self._layout = layout = _layout(spec, self._shape, self._options.yuv is not None)
        height, width = self._options.size or (None, None)
        self._width, self._height = layout.width or width, layout.height or height
        if (options.resize in (CROP, LETTERBOX) or options.crop_fraction) and not (self._width and self._height):
            raise InvalidInputError(
                f"{spec.name!r} has a free height or width, so there is no size to crop or pad a picture to",
                hint="Fix its size with --input-shape.",
            )
        self._is_float = np.dtype(spec.dtype).kind == "f"
        if (options.mean or options.std) and not (self._is_float or self._options.steps):
            raise InvalidInputError(
                f"--mean and --std need a float or quantized tensor, and {spec.name!r} is {spec.dtype}"
            )

    def from_file(self, file: IO[bytes]) -> tuple[Array, PicturePlacement]:
        picture, own = decode(file, self._least_share, self._require_memory)
        try:
            return self._tensor(picture, own)
        except (ValueError, OSError, MemoryError) as error:  # Pillow reads a palette, for one, only as it converts.
            raise InvalidInputError(f"the picture cannot be converted: {str(error) or 'the memory ran out'}") from error

    def from_frame(self, frame: Array, bgr: bool) -> tuple[Array, PicturePlacement]:
        picture = from_frame(frame, bgr)
        return self._tensor(picture, picture.size)

    def _least_share(self, own: Size) -> float:
        width, height = self._placement(own).resized
        return _DRAFT_GAP * max(width / own[0], height / own[1]) if self._options.draft else 1

    def _placement(self, own: Size) -> PicturePlacement:
        """The rounding is that of torchvision's Resize and CenterCrop, and of Ultralytics' LetterBox."""
        (width, height), resize = own, self._options.resize
        target = self._width or width, self._height or height
        if self._options.edges and not (self._width or self._height):
            shorter, longest = self._options.edges
            side = min(shorter, longest * min(own) / max(own))
            sides = max(round(side), 1), int(side * max(own) / min(own))
            target = sides if width <= height else sides[::-1]
        if resize == LETTERBOX:
            ratio = min(target[0] / width, target[1] / height)
            resized = max(round(width * ratio), 1), max(round(height * ratio), 1)
            return PicturePlacement(
                own, resized, ((target[0] - resized[0]) // 2, (target[1] - resized[1]) // 2), target
            )
        across, down = (int(side / (self._options.crop_fraction or 1) + 1e-9) for side in target)
        if resize == CROP:
            across, down = max(across, down * width // height), max(down, across * height // width)
        corner = -round((across - target[0]) / 2), -round((down - target[1]) / 2)
        return PicturePlacement(own, (across, down), corner, target)

    def _tensor(self, picture: Image.Image, own: Size) -> tuple[Array, PicturePlacement]:
        placement = self._placement(own)
        channels = self._layout.channels or (1 if Image.getmodebase(picture.mode) == "L" else 3)
        if not (self._width and self._height):
            self._require_memory(4 * channels * placement.input[0] * placement.input[1])
        if picture.mode.startswith("I"):
            # Converting 16-bit grey to an 8-bit mode would clip it rather than scale it.
            plane = np.asarray(
                self._placed(Image.fromarray(np.asarray(picture, np.float32) / np.float32(257)), placement)
            )
            pixels = np.stack([plane, plane, plane, np.full_like(plane, 255)][:channels], axis=2)
        else:
            picture = picture if channels == 4 else flattened(picture)
            converted = picture if picture.mode == _MODES[channels] else picture.convert(_MODES[channels])
            pixels = np.asarray(self._placed(converted, placement)).reshape(*placement.input[::-1], channels)
        if self._options.bgr and channels >= 3 and not self._options.yuv:
            pixels = pixels[..., [2, 1, 0, 3][:channels]]
        if self._options.yuv:
            return np.tile(to_yuv420(pixels, self._options.yuv), _fixed(self._shape[0]) or 1), placement
        # NumPy's loops are several times as fast over whole planes as over three channels at a time.
        planes = self._scaled(pixels.transpose(2, 0, 1).astype(np.float32, order="C"))
        tensor = np.ascontiguousarray(planes if self._layout.channels_first else planes.transpose(1, 2, 0))
        if len(self._shape) < 4:
            return tensor if len(self._shape) == 3 else tensor[0], placement
        rows = _fixed(self._shape[0]) or 1
        return np.repeat(tensor[np.newaxis], rows, axis=0) if rows > 1 else tensor[np.newaxis], placement

    def _placed(self, picture: Image.Image, placement: PicturePlacement) -> Image.Image:
        _, (across, down), (left, top), target = placement
        resample = Image.Resampling[(self._options.interpolation or "bilinear").upper()]
        if self._options.resize == LETTERBOX:
            canvas = Image.new(picture.mode, target, _BORDER if picture.mode in "LF" else (_BORDER,) * 3)
            canvas.paste(picture.resize((across, down), resample), (left, top))
            return canvas
        # Resizing only the part that is kept gives the same pixels as resizing all and then cropping.
        width, height = picture.size
        edges = (-left, -top, target[0] - left, target[1] - top)
        x0, y0, x1, y1 = (
            edge * side / scaled for edge, side, scaled in zip(edges, (width, height) * 2, (across, down) * 2)
        )
        return picture.resize(target, resample, (x0, y0, x1, y1))

    def _scaled(self, planes: Array) -> Array:
        options, dtype = self._options, self._spec.dtype
        if not (self._is_float or options.mean or options.std):
            return _rounded(planes * 257 if dtype == "uint16" else planes - 128 if dtype == "int8" else planes, dtype)
        for flag, values in (("--mean", options.mean), ("--std", options.std)):
            if len(values) not in (0, 1, len(planes)):
                channels = f"{self._spec.name!r} has {len(planes)} channel(s)"
                raise InvalidInputError(f"{flag} has {len(values)} values, but {channels}")
        if (divisor := pixel_divisor(options)) != 1:
            planes /= np.float32(divisor)
        if options.mean:
            planes -= np.array(options.mean, np.float32).reshape(-1, 1, 1)
        if options.std:
            planes /= np.array(options.std, np.float32).reshape(-1, 1, 1)
        if options.steps and not self._is_float:
            return _rounded(planes / options.steps.scale + options.steps.zero_point, dtype)
        return planes.astype(dtype, copy=False)


def _rounded(levels: Array, dtype: str) -> Array:
    return np.asarray(np.rint(levels).clip(np.iinfo(dtype).min, np.iinfo(dtype).max), dtype)


def _fixed(size: Dimension) -> int | None:
    return size if isinstance(size, int) else None


def _layout(spec: TensorSpec, shape: tuple[Dimension, ...], as_yuv: bool) -> _Layout:
    sizes = [_fixed(size) for size in shape]
    if as_yuv:
        if not holds_yuv420(spec):
            raise InvalidInputError(f"{spec} does not hold frames of YUV 4:2:0")
        return _Layout(False, 3, sizes[1], sizes[2])
    if spec.is_packed:
        hint = "For pictures, push the model with --resize or --task." if holds_yuv420(spec) else ""
        raise InvalidInputError(
            f"{spec.name!r} is a packed buffer, such as YUV: save its {spec.size_bytes} bytes as an .npy", hint=hint
        )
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
