"""The numerical precision that a model's outputs are held to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.comparison import (
    DEFAULT_MIN_SNR_DB,
    FLOAT16_TOLERANCE,
    FLOAT32_TOLERANCE,
    MAX_SNR_DB,
    Tolerance,
)
from edgehaul_core.errors import UsageError
from edgehaul_core.formats import ModelHeader
from edgehaul_core.manifest import RunOptions
from edgehaul_core.tensors import BFLOAT16, element_dtype

FLOAT32, FLOAT16 = "float32", "float16"
USUAL_NOISE_SHARE = 0.05
"""The noise that the default budget of 26 dB allows, as a share of the signal."""


@dataclass(frozen=True, kw_only=True)
class Precision:
    """The numerical precision that a release's outputs are held to.

    `floats` is the type of its least precise float operators. `relative` and `min_snr_db` are what the user or the
    tuner asks for. `budgeted` means that it must meet a signal-to-noise ratio, because it is quantized or was given
    one. `needs_real_samples` means that it is quantized and its source is not, so its error depends on the inputs'
    range. `keeps_decisions` means that top classes and threshold decisions must not change. `stored_answers` means that
    the expected outputs come from the user's file.
    """

    floats: str = FLOAT32
    relative: float | None = None
    min_snr_db: float | None = None
    budgeted: bool = False
    needs_real_samples: bool = False
    keeps_decisions: bool = True
    stored_answers: bool = False
    zero_points: Mapping[str, int] | None = field(default=None, hash=False)

    @classmethod
    def of(cls, tolerance: Tolerance) -> Precision:
        """Reconstruct a stored release's precision from its tolerance, as far as that is possible."""
        usual = {FLOAT32_TOLERANCE: FLOAT32, FLOAT16_TOLERANCE: FLOAT16}
        return cls(
            floats=usual.get(tolerance.relative, FLOAT32),
            relative=None if tolerance.relative in usual else tolerance.relative,
            min_snr_db=None if tolerance.min_snr_db == DEFAULT_MIN_SNR_DB else tolerance.min_snr_db,
            budgeted=tolerance.min_snr_db is not None,
            zero_points=tolerance.zero_points,
        )

    def __post_init__(self) -> None:
        if self.relative is not None and not 0 <= self.relative < math.inf:
            hint = "Give a fraction of the largest expected value, such as 0.01."
            raise UsageError(f"--tolerance is {self.relative}", hint=hint)

    @property
    def tolerance(self) -> Tolerance:
        usual = FLOAT32_TOLERANCE if self.floats == FLOAT32 else FLOAT16_TOLERANCE
        relative = usual if self.relative is None else self.relative
        return Tolerance(relative, self._budget_db(), dict(self.zero_points) if self.zero_points else None)

    @property
    def budget_is_given(self) -> bool:
        return self.relative is not None or self.min_snr_db is not None

    @property
    def noise_share(self) -> float | None:
        """The budget as a share of the signal."""
        budget_db = self._budget_db()
        return None if budget_db is None else float(10 ** (-max(budget_db, -MAX_SNR_DB) / 20))

    @property
    def leeway(self) -> float:
        """The factor by which a loose budget widens the slice and decision rules. A tight one leaves it at 1."""
        return max((self.noise_share or self.relative or 0.0) / USUAL_NOISE_SHARE, 1.0)

    def at_most(self, floats: str) -> Precision:
        return replace(self, floats=max(self.floats, floats, key=[FLOAT32, FLOAT16, BFLOAT16].index))

    def under(self, run: RunOptions, backend: str) -> Precision:
        """Return the precision under these run options."""
        asked = self.at_most(BACKENDS[backend].fast_math_type) if run.fast_math else self
        return asked.at_most(BACKENDS[backend].fp16_type) if run.fp16 else asked

    def after(self, method: str) -> Precision:
        """Return the precision after the compiler has quantized the model with `method`."""
        if method == "fp16":
            return replace(self.at_most(FLOAT16), budgeted=self.min_snr_db is not None)
        return replace(self, budgeted=True, needs_real_samples=True)

    def _budget_db(self) -> float | None:
        if not self.budgeted:
            return None
        if self.min_snr_db is not None:
            return self.min_snr_db
        if self.relative is None:
            return DEFAULT_MIN_SNR_DB
        # The bound limits the noise's share of the signal: 0.05 is the default 26 dB.
        return min(-20 * math.log10(self.relative), MAX_SNR_DB) if self.relative else MAX_SNR_DB


def precision_of(models: Mapping[Path, ModelHeader], relative: float | None, min_snr_db: float | None) -> Precision:
    """Return the lowest precision among `models`: the deployed model, followed by its source if it has one."""
    asked = Precision(relative=relative, min_snr_db=min_snr_db)
    quantized = [header.is_quantized() for header in models.values()]
    if any(quantized):
        zero_points = _zero_points(*next(iter(models.items())))
        return replace(asked, budgeted=True, needs_real_samples=not all(quantized), zero_points=zero_points)
    if any(element_dtype(spec) == BFLOAT16 for header in models.values() for spec in (*header.inputs, *header.outputs)):
        return asked.at_most(BFLOAT16)
    halved = any(_computes_in_float16(path, header) for path, header in models.items())
    return asked.at_most(FLOAT16) if halved else asked


def _zero_points(path: Path, header: ModelHeader) -> dict[str, int] | None:
    if (stated := header.output_zero_points()) is not None:
        return stated or None
    from edgehaul.check.onnx_file import output_zero_points

    return output_zero_points(path) or None


def _computes_in_float16(path: Path, header: ModelHeader) -> bool:
    if (stated := header.computes_in_float16()) is not None:
        return stated
    from edgehaul.check.onnx_file import casts_to_float16

    return casts_to_float16(path)
