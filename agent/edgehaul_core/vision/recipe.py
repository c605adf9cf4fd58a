"""What a release says about its pictures and its predictions."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Optional

from edgehaul_core.errors import UsageError
from edgehaul_core.options import IMAGES
from edgehaul_core.suggestions import chosen_from

RESIZES = STRETCH, CROP, LETTERBOX = ("stretch", "crop", "letterbox")
INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos")
TASKS = CLASSIFY, DETECT = ("classify", "detect")
BOX_LAYOUTS = ("yolov5", "yolov8", "xyxy", "end2end", "ssd", "fastestdet", "detr")
YUV_STANDARDS = ("bt601", "bt601-full", "bt709", "bt709-full")
DEFAULT_MIN_SCORE, DEFAULT_NMS_IOU = 0.25, 0.45
MAX_FILE_BYTES = 128 * 2**20
"""Of one encoded picture."""


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.replace(",", " ").split()))
    except ValueError as error:
        hint = "Give one number, or one for each channel, with commas."
        raise UsageError(f"{flag} is {text!r}", hint=hint) from error


@dataclass(frozen=True)
class ImageOptions:
    """How a picture becomes a tensor. What is left unset comes from the model's files or its release, if they say.

    Values are (pixel - mean) / std, with one number or one for each channel of the tensor. Pixels run from 0 to 1, or
    from 0 to 255 when any mean or std is above 1.
    """

    mean: tuple[float, ...] = IMAGES.option(
        "Subtract this from an image's channels.", "M,...", default=(), parse=partial(_numbers, "--mean")
    )
    std: tuple[float, ...] = IMAGES.option(
        "Divide an image's channels by this, after --mean.", "S,...", default=(), parse=partial(_numbers, "--std")
    )
    bgr: bool = IMAGES.switch("Order an image's channels as blue, green, red.")
    resize: Optional[str] = IMAGES.option(
        "How an image gets the input's size; stretch by default.", "|".join(RESIZES), completions=RESIZES
    )
    crop_fraction: Optional[float] = IMAGES.option(
        "Keep only this share of an image, at its centre, such as 0.875.", "X"
    )
    interpolation: Optional[str] = IMAGES.option(
        f"One of {', '.join(INTERPOLATIONS)}; bilinear by default.", "NAME", completions=INTERPOLATIONS
    )

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.std))) or any(value <= 0 for value in self.std):
            raise UsageError(
                f"mean {list(self.mean)} and std {list(self.std)} cannot normalize a picture",
                hint="Give finite numbers, and a --std above 0.",
            )
        if self.resize is not None:
            object.__setattr__(self, "resize", chosen_from(RESIZES, self.resize, "resize mode"))
        if self.interpolation is not None:
            object.__setattr__(self, "interpolation", chosen_from(INTERPOLATIONS, self.interpolation, "interpolation"))
        if self.crop_fraction is not None and not 0.1 <= self.crop_fraction <= 1:
            raise UsageError(f"--crop-fraction must be from 0.1 to 1, not {self.crop_fraction:g}")
        if self.crop_fraction is not None and self.resize == LETTERBOX:
            raise UsageError("--crop-fraction contradicts --resize letterbox", hint="Leave one out.")


PLAIN_IMAGES = ImageOptions()


def pixel_divisor(options: ImageOptions) -> int:
    """What pixels from 0 to 255 are divided by, before the mean and the std apply."""
    return 255 if max((*options.mean, *options.std), default=0) <= 1 else 1


@dataclass(frozen=True)
class Steps:
    """A quantized tensor's integer `q` stands for `scale * (q - zero_point)`."""

    tensor: str
    scale: float
    zero_point: int


@dataclass(frozen=True)
class Yuv:
    """The input is a frame of YUV 4:2:0: NV12, or NV21 if `v_first`."""

    standard: str = "bt601"
    v_first: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "standard", chosen_from(YUV_STANDARDS, self.standard, "YUV standard"))

    def __str__(self) -> str:
        return f"as {'NV21' if self.v_first else 'NV12'} ({self.standard})"


@dataclass(frozen=True)
class Preprocessing(ImageOptions):
    """The options, with what follows from the model.

    `size` is the height and width for an input that leaves them free. With `draft`, a large JPEG is decoded at a half,
    a quarter or an eighth of its size, as long as that leaves twice the pixels that are needed in each direction.
    In place of `size`, `edges` has the length of the shorter side, and a limit for the longer one.
    With `on_chip`, the input takes plain pixels, and the chip's dynamic AIPP applies `mean`, `std` and `bgr`.
    """

    size: Optional[tuple[int, ...]] = None
    steps: Optional[Steps] = None
    draft: Optional[bool] = None
    yuv: Optional[Yuv] = None
    edges: Optional[tuple[int, ...]] = None
    on_chip: Optional[bool] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for sides in (self.size, self.edges):
            if sides is not None and not (len(sides) == 2 and 0 < min(sides) <= max(sides) <= 16384):
                raise UsageError(f"{list(sides)} is not a picture's height and width")

    def under(self, given: ImageOptions) -> Preprocessing:
        """Return these settings, with those that `given` sets in their place. Related settings go together."""
        scaling = given if given.mean or given.std else self
        differs = (tuple(scaling.mean), tuple(scaling.std)) != (self.mean, self.std) or (given.bgr and not self.bgr)
        if self.on_chip and differs:
            raise UsageError(
                f"--mean, --std and --bgr cannot change how this release's chip prepares pictures ({self})",
                hint="Leave them out, or push the model again with them.",
            )
        fraction = self.crop_fraction if given.resize in (None, self.resize) else None
        return Preprocessing(
            tuple(map(float, scaling.mean)),
            tuple(map(float, scaling.std)),
            given.bgr or self.bgr,
            given.resize or self.resize,
            given.crop_fraction or fraction,
            given.interpolation or self.interpolation,
            self.size,
            self.steps,
            self.draft,
            self.yuv,
            self.edges,
            self.on_chip,
        )

    def __str__(self) -> str:
        parts = [
            self.resize or STRETCH,
            self.crop_fraction and f"keeping {self.crop_fraction:g}",
            self.edges and "a free size to {} by at most {}".format(*self.edges),
            self.interpolation,
            *(
                f"{name} {','.join(f'{x:g}' for x in xs)}"
                for name, xs in (("mean", self.mean), ("std", self.std))
                if xs
            ),
            self.bgr and "BGR",
            self.yuv,
            self.on_chip and ("scaled by AIPP" if self.mean or self.std else "scaled from 0 to 1 by AIPP"),
        ]
        return ", ".join(str(part) for part in parts if part)


@dataclass(frozen=True)
class Postprocessing:
    """How outputs become predictions. `outputs` are those that the `task` and the layout of `boxes` read, in order.

    `probabilities` says that a classifier's graph ends in a softmax or a sigmoid. `steps` are of quantized outputs.
    `label_ids` are the labels' WordNet ids, and `class_count` is the model's, where they are known.
    """

    task: str
    outputs: tuple[str, ...]
    labels: tuple[str, ...] = ()
    boxes: Optional[str] = None
    min_score: Optional[float] = None
    nms_iou: Optional[float] = None
    probabilities: Optional[bool] = None
    steps: tuple[Steps, ...] = ()
    label_ids: Optional[tuple[str, ...]] = None
    class_count: Optional[int] = None

    def __str__(self) -> str:
        labelled = f"{len(self.labels)} labels" if self.labels else "no labels"
        if self.task == CLASSIFY:
            return f"classify, {labelled}"
        return f"detect, {self.boxes} boxes, {labelled}, scores from {self.min_score:g}"


@dataclass(frozen=True)
class Recipe:
    """`taken` says, in words, what came from the model's files, and what of theirs did not fit."""

    pictures: Preprocessing = field(default_factory=Preprocessing)
    predictions: Optional[Postprocessing] = None
    taken: tuple[str, ...] = ()


def images_under(recipe: Optional[Recipe], given: ImageOptions) -> ImageOptions:
    """How pictures become a release's input: as its recipe says, except where `given` says otherwise."""
    return recipe.pictures.under(given) if recipe else given
