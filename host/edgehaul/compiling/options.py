"""What the user may ask of the compiler."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from edgehaul.compiling.targets import TARGET_NAMES
from edgehaul.names import chosen_from
from edgehaul.samples import Samples, fingerprint
from edgehaul_core.errors import UsageError

QUANTIZATIONS = ("static", "dynamic", "weights", "fp16")
RANGES = ("minmax", "percentile")
LAYOUTS = ("nchw", "nhwc")
OLDEST_OPSET = 7
"""ONNX Runtime loads nothing older, so nothing older can be compared with its source."""


@dataclass(frozen=True, kw_only=True)
class CompileOptions:
    """Each field has the meaning of the flag of its name, in docs/compiler.md and docs/quantization.md.

    `max_fold_growth_bytes` is how much folding one node may add to the model.
    """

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
    max_fold_growth_bytes: int = 1024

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
        )
        for wrong, message in options._rules():
            if wrong:
                raise UsageError(message)
        return options

    @property
    def rewrites(self) -> bool:
        """Whether anything is asked that only compiling can give."""
        defaults = CompileOptions(targets=self.targets, min_snr_db=self.min_snr_db)
        return self.calibration is not None or self != defaults

    def by_content(self) -> CompileOptions:
        """For digests: the calibration samples are replaced by their fingerprint."""
        return self if self.calibration is None else replace(self, calibration=fingerprint(self.calibration))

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
        ]
