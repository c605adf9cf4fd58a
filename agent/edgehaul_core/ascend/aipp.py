"""Dynamic AIPP: a request holds plain pixels, and the chip scales and orders them as the release's recipe says."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Optional, cast

import numpy as np

from edgehaul_core.errors import UnsupportedModelError, UsageError
from edgehaul_core.formats import Aipp, ModelHeader, OmHeader
from edgehaul_core.formats.om.descriptors import DYNAMIC_AIPP
from edgehaul_core.formats.om.dynamic_aipp import YUV420
from edgehaul_core.tensors import Array, TensorSpec, format_shape
from edgehaul_core.vision.recipe import PLAIN_IMAGES, ImageOptions, Preprocessing, Yuv, pixel_divisor

_MAX_SIDE_PIXELS = 4096
_MAX_BATCH = 127
"""AscendCL counts a batch's pictures in a signed byte."""
_FACTORS = (2**-14, 65504.0)
"""The chip multiplies by a float16, which loses digits below this range."""


@dataclass(frozen=True)
class AippSettings:
    """Channel c of `model_input` is (pixel - offsets[c]) * factors[c], for pixels from 0 to 255, after any swap.

    `batch` is that of the largest gear.
    """

    picture: TensorSpec
    model_input: TensorSpec
    image_format: str
    batch: int
    bgr: bool
    offsets: tuple[float, ...]
    factors: tuple[float, ...]

    def apply(self, pixels: Array) -> Array:
        """What the chip computes from a request in RGB or grey, without its rounding."""
        ordered = pixels[..., ::-1] if self.bgr else pixels
        values = (ordered - np.array(self.offsets, np.float32)) * np.array(self.factors, np.float32)
        return np.ascontiguousarray(values if self.model_input.layout == "NHWC" else values.transpose(0, 3, 1, 2))


def dynamic_aipp(header: ModelHeader) -> list[Aipp]:
    return [aipp for aipp in header.aipp if aipp.mode == DYNAMIC_AIPP] if isinstance(header, OmHeader) else []


def scaled_on_chip(header: ModelHeader, images: ImageOptions) -> Preprocessing:
    """`images` for a model with dynamic AIPP. Raises what `aipp_settings` does."""
    pictures = images if isinstance(images, Preprocessing) else Preprocessing().under(images)
    pictures = replace(pictures, on_chip=True)
    formats = [settings.image_format for settings in aipp_settings(header, pictures)]
    return replace(pictures, yuv=Yuv() if YUV420 in formats else None)


def aipp_settings(header: ModelHeader, pictures: Optional[ImageOptions]) -> tuple[AippSettings, ...]:
    """One for each input with dynamic AIPP. The chip does only what `pictures` leaves to it, so nothing is done twice.

    By default pixels run from 0 to 1, as for any float input. Raises UnsupportedModelError for a model whose AIPP
    cannot be driven, and UsageError for values that the chip cannot apply.
    """
    images = pictures if isinstance(pictures, Preprocessing) and pictures.on_chip else PLAIN_IMAGES
    return tuple(_settings(cast(OmHeader, header), aipp, images) for aipp in dynamic_aipp(header))


def _settings(header: OmHeader, aipp: Aipp, images: ImageOptions) -> AippSettings:
    picture = next(spec for spec in header.inputs if spec.name == aipp.input)
    model_input, image_format, batch = _require_drivable(header, aipp, picture)
    channels, divisor = cast(tuple[int, ...], picture.shape)[-1], pixel_divisor(images)
    for flag, values in (("--mean", images.mean), ("--std", images.std)):
        if len(values) not in (0, 1, channels):
            raise UsageError(f"{flag} has {len(values)} values, but {aipp.input!r} has {channels} channel(s)")
    offsets = tuple(divisor * float(mean) for mean in np.broadcast_to(images.mean or 0, channels))
    factors = tuple(1 / (divisor * float(std)) for std in np.broadcast_to(images.std or 1, channels))
    if not (0 <= min(offsets) <= max(offsets) <= 255 and _FACTORS[0] <= min(factors) <= max(factors) <= _FACTORS[1]):
        raise UsageError(
            f"AIPP cannot normalize {aipp.input!r} with mean {list(images.mean)} and std {list(images.std)}",
            hint="It subtracts from 0 to 255 from a pixel, and multiplies by a float16. Build the model without AIPP.",
        )
    return AippSettings(picture, model_input, image_format, batch, images.bgr and channels == 3, offsets, factors)


def _require_drivable(header: OmHeader, aipp: Aipp, picture: TensorSpec) -> tuple[TensorSpec, str, int]:
    def refusal(fault: str, hint: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"input {aipp.input!r} uses dynamic AIPP, and {fault}", hint=hint)

    gears, model_input = header.gears, aipp.model_input
    others = [spec for spec in header.inputs + header.outputs if aipp.image_format or spec != picture]
    has_ranges = not gears and any(spec.shape is None or None in spec.shape for spec in others)
    if header.dynamic_shape or has_ranges or (gears and gears.kind != "batch"):
        raise refusal("more than the model's batch size varies", "Build it with fixed shapes, or gears of batch sizes.")
    if model_input is None:
        raise refusal(
            "the file does not describe it as a float tensor in NCHW or NHWC",
            "Build the model with `aipp_mode: static` in its AIPP file.",
        )
    if aipp.image_format is None:
        raise refusal(
            f"no picture in RGB or grey fits both {format_shape(model_input.shape)} and max_src_image_size",
            "The input needs 1 or 3 channels, and max_src_image_size a byte for each value of the largest gear.",
        )
    stated, height, width, _ = cast(tuple[int, ...], picture.shape)
    batch = stated or max((size for gear in (gears.values if gears else ()) for size in gear), default=0)
    if not (0 < batch <= _MAX_BATCH and width > 1 and max(height, width) <= _MAX_SIDE_PIXELS):
        raise refusal(
            f"AIPP cannot take {batch} picture(s) of {width}x{height}",
            f"It takes up to {_MAX_BATCH} pictures, from 2 to {_MAX_SIDE_PIXELS} pixels wide, and as high at most.",
        )
    return model_input, aipp.image_format, batch
