"""What a user can say about samples."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from edgehaul_core.errors import UsageError
from edgehaul_core.tensors import Tensors

Samples = str | os.PathLike[str] | Tensors | Sequence[Tensors]
"""What a user may pass: a file, a folder of files, tensors by name, or several such mappings."""


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """How pixels become floats: (pixel - mean) / std, with one value or one for each channel of the tensor.

    Pixels run from 0 to 1, or from 0 to 255 when any mean or std is above 1.
    """

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.std))) or any(value <= 0 for value in self.std):
            raise UsageError(
                f"mean {list(self.mean)} and std {list(self.std)} cannot normalize a picture",
                hint="Give finite numbers, and a --std above 0.",
            )


PLAIN_IMAGES = ImageOptions()
