"""The options that name samples, and that convert pictures to tensors."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from edgehaul_core.errors import UsageError
from edgehaul_core.options import IMAGES, Heading
from edgehaul_core.tensors import Tensors

Samples = str | os.PathLike[str] | Tensors | Sequence[Tensors]
"""What a user may pass: a file, a folder of files, tensors by name, or several such mappings."""


def samples_option(heading: Heading, help: str) -> Any:
    """Declare an option of type `Samples | None`. A release's identity covers the samples' content."""
    return heading.option(help, "S", fingerprint=_fingerprint)


def _fingerprint(samples: Samples) -> str:
    from edgehaul.samples.read import fingerprint  # It loads NumPy, which `--help` must not wait for.

    return fingerprint(samples)


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.replace(",", " ").split()))
    except ValueError as error:
        hint = "Give one number, or one for each channel, with commas."
        raise UsageError(f"{flag} is {text!r}", hint=hint) from error


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """How pixels become floats: (pixel - mean) / std, with one value or one for each channel of the tensor.

    Pixels run from 0 to 1, or from 0 to 255 when any mean or std is above 1.
    """

    mean: tuple[float, ...] = IMAGES.option(
        "Subtract this from an image's channels.", "M,...", default=(), parse=partial(_numbers, "--mean")
    )
    std: tuple[float, ...] = IMAGES.option(
        "Divide an image's channels by this, after --mean.", "S,...", default=(), parse=partial(_numbers, "--std")
    )
    bgr: bool = IMAGES.switch("Order an image's channels as blue, green, red.")

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.std))) or any(value <= 0 for value in self.std):
            raise UsageError(
                f"mean {list(self.mean)} and std {list(self.std)} cannot normalize a picture",
                hint="Give finite numbers, and a --std above 0.",
            )


PLAIN_IMAGES = ImageOptions()
