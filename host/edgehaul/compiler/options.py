"""The compiler's options."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from edgehaul.compiler.targets import TARGET_NAMES
from edgehaul.samples import Samples
from edgehaul.samples.options import samples_option
from edgehaul_core.ascend import atc_options
from edgehaul_core.ascend.atc_options import BATCH, DIMS, IMAGE_SIZE, MAX_GEARS, MIN_GEARS, PRECISION_MODES
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import MAX_TIMEOUT_S
from edgehaul_core.options import ATC, COMPILATION, QUANTIZATION, Option, options_of
from edgehaul_core.suggestions import chosen_from

QUANTIZATIONS = ("static", "dynamic", "weights", "fp16")
RANGES = ("minmax", "percentile")
LAYOUTS = ("nchw", "nhwc")
OLDEST_OPSET = 7
"""ONNX Runtime loads nothing older, so nothing older can be compared with its source."""
GEAR_FLAGS = {BATCH: "--dynamic-batch-size", IMAGE_SIZE: "--dynamic-image-size", DIMS: "--dynamic-dims"}
_SIZES = r"\d{1,10}(?:\s*[,xX]\s*\d{1,10})*"


def parse_shapes(texts: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts:
        found = re.fullmatch(rf"\s*(.+?)\s*=\s*({_SIZES})\s*", text)
        if found is None or "=" in found[1]:
            raise UsageError(f"--input-shape is {text!r}", hint="Write NAME=1,3,224,224, with one flag for each input.")
        if found[1] in shapes:
            raise UsageError(f"--input-shape names {found[1]!r} twice")
        shapes[found[1]] = tuple(map(int, re.split("[,xX]", found[2])))
    return shapes


def parse_gears(kind: str, texts: list[str]) -> list[tuple[int, ...]]:
    """Each text holds one gear, or several with semicolons between them, as atc writes them."""
    gears = [gear.strip() for text in texts for gear in text.split(";")]
    for gear in gears:
        if not re.fullmatch(_SIZES, gear):
            hint = "Write whole numbers with commas between them."
            raise UsageError(f"{GEAR_FLAGS[kind]} has the gear {gear!r}", hint=hint)
    return [tuple(map(int, re.split("[,xX]", gear))) for gear in gears]


def parse_batch_sizes(text: str) -> list[int]:
    return [size for gear in parse_gears(BATCH, [text]) for size in gear]


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """How a model is compiled. See docs/compiler.md, docs/quantization.md and the vendors' pages."""

    targets: Sequence[str] = COMPILATION.option(
        "The targets in order of preference, such as opencl,arm.", "T,...", default=(), key="target"
    )
    opset: int | None = COMPILATION.option("Convert the model to this opset.", "N")
    input_shapes: Mapping[str, Sequence[int]] = COMPILATION.option(
        "Fix an input's shape; repeatable.", "x=1,3,224,224", default={}, key="input-shape", parse=parse_shapes
    )
    layout: str = COMPILATION.option(
        "With nhwc, 4-D inputs and outputs have their channels last.", "|".join(LAYOUTS), default="nchw"
    )
    train_model: bool = COMPILATION.switch("Keep the graph unfused.")
    quantize: str | None = QUANTIZATION.option("Lower the model's precision.", "|".join(QUANTIZATIONS))
    calibration: Samples | None = samples_option(QUANTIZATION, "The samples that calibrate static int8.")
    calibration_ranges: str = QUANTIZATION.option("How calibration finds ranges.", "|".join(RANGES), default="minmax")
    calibration_percentile: float = QUANTIZATION.option("The percentile that bounds a range.", "X", default=99.999)
    min_snr_db: float | None = QUANTIZATION.option(
        "The lowest signal-to-noise ratio of a quantized model, in dB; 26 by default.", "X"
    )
    weight_bits: int = QUANTIZATION.option("Bits per weight for --quantize weights, from 2 to 8.", "N", default=8)
    min_weight_size: int = QUANTIZATION.option("Weights with fewer elements stay in float.", "N", default=1024)
    min_weight_channels: int = QUANTIZATION.option("Weights with fewer channels stay in float.", "N", default=16)
    prefer_int8: bool = QUANTIZATION.switch("Use int8 where it runs and passes the check.")
    soc: str | None = COMPILATION.option("The chip to build an .om or an .rknn for, if no device names it.", "CHIP")
    precision_mode: str | None = ATC.option("atc's precision mode; force_fp16 by default.", "MODE")
    dynamic_batch_size: Sequence[int] = ATC.option(
        "The batch sizes that the .om accepts.", "1,2,4", default=(), parse=parse_batch_sizes
    )
    dynamic_image_size: Sequence[Sequence[int]] = ATC.option(
        "An image size for the .om; repeatable.", "H,W", default=(), parse=partial(parse_gears, IMAGE_SIZE)
    )
    dynamic_dims: Sequence[Sequence[int]] = ATC.option(
        "Sizes of the .om's dynamic dimensions; repeatable.", "N,...", default=(), parse=partial(parse_gears, DIMS)
    )
    aipp: str | os.PathLike[str] | None = ATC.option(
        "Configure the chip's image preprocessing.", "FILE", fingerprint=lambda path: sha256_of(Path(path))
    )
    atc_timeout_s: float = ATC.option(
        "Stop atc after this long.", "SECONDS", default=atc_options.DEFAULT_TIMEOUT_S, identity="never"
    )

    def validated(self) -> CompileOptions:
        """The same options with names and sequences normalized. Raises UsageError for an invalid one."""
        lists = [self.targets] if isinstance(self.targets, str) else self.targets
        targets = [name for names in lists for name in names.split(",")]
        options = replace(
            self,
            targets=tuple(dict.fromkeys(chosen_from(TARGET_NAMES, name, "target") for name in targets)),
            input_shapes={name: tuple(shape) for name, shape in self.input_shapes.items()},
            layout=chosen_from(LAYOUTS, self.layout, "layout"),
            quantize=None if self.quantize is None else chosen_from(QUANTIZATIONS, self.quantize, "quantization"),
            calibration_ranges=chosen_from(RANGES, self.calibration_ranges, "kind of range"),
            precision_mode=self.precision_mode and chosen_from(PRECISION_MODES, self.precision_mode, "precision mode"),
            dynamic_batch_size=tuple(self.dynamic_batch_size),
            dynamic_image_size=tuple(map(tuple, self.dynamic_image_size)),
            dynamic_dims=tuple(map(tuple, self.dynamic_dims)),
        )
        if self.soc is not None:
            atc_options.require_soc(self.soc)
        if self.aipp is not None and not Path(self.aipp).is_file():
            raise NotFoundError(f"there is no AIPP file {self.aipp}", hint="Give --aipp atc's configuration file.")
        for wrong, message in (*options._rules(), *options._gear_rules()):
            if wrong:
                raise UsageError(message)
        return options

    @property
    def rewrites(self) -> bool:
        """Whether an option is set that changes the model, so that it has to be compiled."""
        defaults = CompileOptions(targets=self.targets, min_snr_db=self.min_snr_db, atc_timeout_s=self.atc_timeout_s)
        return self.calibration is not None or self != defaults

    @property
    def quantizes(self) -> bool:
        return self.quantize is not None or self.prefer_int8

    @property
    def calibrates(self) -> bool:
        return (self.quantize or "").strip().casefold() == "static" or self.prefer_int8

    @property
    def chip_flags(self) -> list[str]:
        """The flags that were given, that every vendor's compiler honours, and that nothing else does."""
        return [] if self.soc is None else ["--soc"]

    @property
    def atc_flags(self) -> list[str]:
        """The flags that were given and that only atc can honour."""
        return [each.flag for each in _atc_only() if each.is_set(self)]

    @property
    def gears(self) -> tuple[str | None, tuple[tuple[int, ...], ...]]:
        """The kind of the gears, and the sizes in each gear."""
        batches = [(size,) for size in self.dynamic_batch_size]
        kinds = ((BATCH, batches), (IMAGE_SIZE, self.dynamic_image_size), (DIMS, self.dynamic_dims))
        return next(((kind, tuple(map(tuple, gears))) for kind, gears in kinds if gears), (None, ()))

    def without_vendor_options(self) -> CompileOptions:
        return replace(self, soc=None, **{each.name: each.default for each in _atc_only()})

    def by_content(self) -> CompileOptions:
        """For digests: files and samples are replaced by their fingerprints, and the time limit does not count."""
        return replace(self, **{each.name: each.content(self) for each in options_of(CompileOptions)})

    def _gear_rules(self) -> list[tuple[bool, str]]:
        kind, gears = self.gears
        if kind is None:
            return []
        flag, lengths = GEAR_FLAGS[kind], set(map(len, gears))
        kinds = sum(map(bool, (self.dynamic_batch_size, self.dynamic_image_size, self.dynamic_dims)))
        return [
            (kinds > 1, f"{', '.join(GEAR_FLAGS.values())} exclude each other"),
            (not MIN_GEARS <= len(gears) <= MAX_GEARS, f"{flag} needs {MIN_GEARS} to {MAX_GEARS} gears"),
            (len(set(gears)) < len(gears), f"{flag} names a gear twice"),
            (any(not 0 < size < 2**31 for gear in gears for size in gear), f"{flag} takes sizes from 1 to 2147483647"),
            (kind == IMAGE_SIZE and lengths != {2}, f"each gear of {flag} is a height and a width"),
            (len(lengths) > 1, f"the gears of {flag} must be of one length"),
            (kind == DIMS and self.layout == "nhwc", f"{flag} and --layout nhwc exclude each other"),
            (kind == DIMS and self.aipp is not None, f"{flag} and --aipp exclude each other"),
        ]

    def _rules(self) -> list[tuple[bool, str]]:
        sizes = [size for shape in self.input_shapes.values() for size in shape]

        def given(*names: str) -> bool:
            return any(getattr(self, name) != getattr(CompileOptions, name) for name in names)

        return [
            (self.opset is not None and self.opset < OLDEST_OPSET, f"--opset must be at least {OLDEST_OPSET}"),
            (any(not 0 < size < 2**31 for size in sizes), "every size in --input-shape must be from 1 to 2147483647"),
            (
                self.quantize == "static" and self.calibration is None,
                "--quantize static needs --calibration samples or --data",
            ),
            (
                self.calibration is not None and not self.calibrates,
                "--calibration needs --quantize static or --prefer-int8",
            ),
            (self.prefer_int8 and self.quantize is not None, "--prefer-int8 and --quantize exclude each other"),
            (self.train_model and self.quantizes, "--train-model excludes quantization"),
            (not 50 < self.calibration_percentile <= 100, "--calibration-percentile must be above 50, at most 100"),
            (self.min_snr_db is not None and not math.isfinite(self.min_snr_db), "--min-snr-db must be a number"),
            (not 2 <= self.weight_bits <= 8, "--weight-bits must be from 2 to 8"),
            (
                self.quantize != "weights" and given("weight_bits", "min_weight_size", "min_weight_channels"),
                "--weight-bits and the weight thresholds need --quantize weights",
            ),
            (
                self.calibration is None and given("calibration_ranges", "calibration_percentile"),
                "--calibration-ranges and --calibration-percentile need --calibration",
            ),
            (min(self.min_weight_size, self.min_weight_channels) < 0, "the weight thresholds cannot be negative"),
            (not 0 < self.atc_timeout_s <= MAX_TIMEOUT_S, f"--atc-timeout must be above 0, at most {MAX_TIMEOUT_S:g}"),
            (self.aipp is not None and self.layout == "nhwc", "--aipp sets the layout itself; leave --layout out"),
        ]


def _atc_only() -> list[Option]:
    """The heading is what marks an option as atc's own."""
    return [each for each in options_of(CompileOptions) if each.heading is ATC]
