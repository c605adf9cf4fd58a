"""Inputs with dynamic AIPP. The graph describes only a buffer of the largest size, and a note gives the picture's."""

from __future__ import annotations

import re
from typing import Optional

from edgehaul_core.formats.om.graph import Op
from edgehaul_core.tensors import TensorSpec

RGB, GREY, YUV420 = "RGB888_U8", "YUV400_U8", "YUV420SP_U8"

_NOTE = re.compile(r"(NCHW|NHWC):DT_(FLOAT|FLOAT16):.*:4:((?:[1-9][0-9]{0,8},){3}[1-9][0-9]{0,8})")
"""Layout, type, name, bytes, rank and sizes."""


def read_model_input(op: Op) -> Optional[TensorSpec]:
    """The tensor that AIPP makes of a picture. None unless it is a float with four axes, fixed in each gear."""
    notes = op.attributes.texts("_aipp_inputs")
    matches = [match for note in notes if (match := _NOTE.fullmatch(note))]
    if not notes or len(matches) != len(notes):
        return None
    shapes = [tuple(map(int, match[3].split(","))) for match in matches]
    shape = tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes))
    dtype, item_bytes = ("float32", 4) if matches[0][2] == "FLOAT" else ("float16", 2)
    return TensorSpec(op.name, dtype, shape, matches[0][1], item_bytes * max(a * b * c * d for a, b, c, d in shapes))


def picture_input(model_input: TensorSpec, most_bytes: int) -> Optional[tuple[str, TensorSpec]]:
    """The format in which pictures are sent, and their tensor: the most exact that fits `most_bytes`, if one does."""
    batch, *sizes = model_input.shape or (None,)
    height, width, channels = sizes if model_input.layout == "NHWC" else (*sizes[1:], sizes[0])
    if not (isinstance(height, int) and isinstance(width, int) and channels in (1, 3)):
        return None
    count = (model_input.size_bytes or 0) // (4 if model_input.dtype == "float32" else 2)
    if count <= most_bytes:
        image_format, size_bytes = RGB if channels == 3 else GREY, count
    # The bytes of YUV would not tell which gear a request means.
    elif channels == 3 and batch and height % 2 == width % 2 == 0 and count // 2 <= most_bytes:
        image_format, size_bytes = YUV420, count // 2
    else:
        return None
    return image_format, TensorSpec(model_input.name, "uint8", (batch, height, width, channels), "NHWC", size_bytes)
