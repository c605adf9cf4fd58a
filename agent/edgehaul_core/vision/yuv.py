"""Frames of YUV 4:2:0, as a chip's own image preprocessing takes them."""

from __future__ import annotations

import numpy as np

from edgehaul_core.tensors import Array, TensorSpec
from edgehaul_core.vision.recipe import Yuv

_RED_AND_BLUE_IN_LUMA = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


def holds_yuv420(spec: TensorSpec) -> bool:
    """Whether it is declared as pictures of an even height and width, but takes half their bytes."""
    sizes = [size for size in spec.shape or () if isinstance(size, int)]
    if spec.dtype != "uint8" or len(sizes) != 4 or not spec.is_packed:
        return False
    rows, height, width, channels = sizes
    return channels == 3 and height % 2 == width % 2 == 0 and 2 * (spec.size_bytes or 0) == 3 * rows * height * width


def to_yuv420(pixels: Array, yuv: Yuv) -> Array:
    """From height x width x RGB to flat bytes: the luma plane, and then a pair of chroma for every 2 x 2 pixels."""
    name, _, full_range = yuv.standard.partition("-")
    (of_red, of_blue), (height, width, _) = _RED_AND_BLUE_IN_LUMA[name], pixels.shape
    red, green, blue = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    u, v = (blue - luma) / (2 - 2 * of_blue), (red - luma) / (2 - 2 * of_red)
    chroma = np.stack([v, u] if yuv.v_first else [u, v], axis=2).reshape(height // 2, 2, width // 2, 2, 2).mean((1, 3))
    if not full_range:
        luma, chroma = 16 + luma * (219 / 255), chroma * (224 / 255)
    return np.asarray(np.rint(np.concatenate([luma.ravel(), chroma.ravel() + 128])).clip(0, 255), np.uint8)
