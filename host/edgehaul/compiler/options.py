"""What the user may ask of the compiler."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgehaul import samples
from edgehaul.common.choices import chosen_from
from edgehaul.compiler.targets import TARGET_NAMES
from edgehaul.samples import Samples
from edgehaul_core.ascend import atc_options
from edgehaul_core.ascend.atc_options import BATCH, DIMS, IMAGE_SIZE, MAX_GEARS, MIN_GEARS, PRECISION_MODES
from edgehaul_core.errors import NotFoundError, UsageError
from edgehaul_core.files import sha256_of
from edgehaul_core.manifest import MAX_TIMEOUT_S

QUANTIZATIONS = ("static", "dynamic", "weights", "fp16")
RANGES = ("minmax", "percentile")
LAYOUTS = ("nchw", "nhwc")
OLDEST_OPSET = 7
"""ONNX Runtime loads nothing older, so nothing older can be compared with its source."""
GEAR_FLAGS = {BATCH: "--dynamic-batch-size", IMAGE_SIZE: "--dynamic-image-size", DIMS: "--dynamic-dims"}
_FOR_ATC = (
    "soc",
    "precision_mode",
    "dynamic_batch_size",
    "dynamic_image_size",
    "dynamic_dims",
    "aipp",
    "atc_timeout_s",
)


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """Each field has the meaning of its flag, in docs/compiler.md, docs/quantization.md and docs/ascend.md."""

    targets: Sequence[str] = ()
    opset: int | None = None
    input_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    layout: str = "nchw"
    train_model: bool = False
    quantize: str | None = None
    calibration: Samples | None = None
    calibration_ranges: str = "minmax"
    calibration_percentile: float = 99.999
    min_snr_db: float | None = None
    weight_bits: int = 8
    min_weight_size: int = 1024
    min_weight_channels: int = 16
    prefer_int8: bool = False
    soc: str | None = None
    precision_mode: str | None = None
    dynamic_batch_size: Sequence[int] = ()
    dynamic_image_size: Sequence[Sequence[int]] = ()
    dynamic_dims: Sequence[Sequence[int]] = ()
    aipp: str | os.PathLike[str] | None = None
    atc_timeout_s: float = atc_options.DEFAULT_TIMEOUT_S

    def validated(self) -> CompileOptions:
        """The same options in one spelling. Raises UsageError."""
        targets = self.targets.split(",") if isinstance(self.targets, str) else self.targets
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
        """Whether anything is asked that only compiling can give."""
        defaults = CompileOptions(targets=self.targets, min_snr_db=self.min_snr_db)
        return self.calibration is not None or self != defaults

    @property
    def atc_flags(self) -> list[str]:
        """The flags that were given, of those that only atc can honour."""
        given = [name for name in _FOR_ATC if getattr(self, name) != getattr(CompileOptions, name)]
        return [f"--{name.removesuffix('_s').replace('_', '-')}" for name in given]

    @property
    def gears(self) -> tuple[str | None, tuple[tuple[int, ...], ...]]:
        """Their kind, and the sizes in each."""
        batches = [(size,) for size in self.dynamic_batch_size]
        kinds = ((BATCH, batches), (IMAGE_SIZE, self.dynamic_image_size), (DIMS, self.dynamic_dims))
        return next(((kind, tuple(map(tuple, gears))) for kind, gears in kinds if gears), (None, ()))

    def without_atc(self) -> CompileOptions:
        return replace(self, **{name: getattr(CompileOptions, name) for name in _FOR_ATC})

    def by_content(self) -> CompileOptions:
        """For digests: files and samples are replaced by their fingerprints, and the time limit does not count."""
        return replace(
            self,
            calibration=None if self.calibration is None else samples.fingerprint(self.calibration),
            aipp=None if self.aipp is None else sha256_of(Path(self.aipp)),
            atc_timeout_s=atc_options.DEFAULT_TIMEOUT_S,
        )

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
        ]

    def _rules(self) -> list[tuple[bool, str]]:
        sizes = [size for shape in self.input_shapes.values() for size in shape]
        calibrates = self.quantize == "static" or self.prefer_int8

        def given(*names: str) -> bool:
            return any(getattr(self, name) != getattr(CompileOptions, name) for name in names)

        return [
            (self.opset is not None and self.opset < OLDEST_OPSET, f"--opset must be at least {OLDEST_OPSET}"),
            (any(not 0 < size < 2**31 for size in sizes), "every size in --input-shape must be from 1 to 2147483647"),
            (self.quantize == "static" and self.calibration is None, "--quantize static needs --calibration samples"),
            (self.calibration is not None and not calibrates, "--calibration needs --quantize static or --prefer-int8"),
            (self.prefer_int8 and self.quantize is not None, "--prefer-int8 and --quantize exclude each other"),
            (self.train_model and bool(self.quantize or self.prefer_int8), "--train-model excludes quantization"),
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
