"""How exactly a model can be expected to answer."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from pathlib import Path

from edgehaul_core.comparison import (
    DEFAULT_MIN_SNR_DB,
    FLOAT16_TOLERANCE,
    FLOAT32_TOLERANCE,
    MAX_SNR_DB,
    Tolerance,
)
from edgehaul_core.headers import ModelHeader, OnnxHeader, OrtHeader, TfliteHeader

_QUANTIZED = re.compile(r"[Qq]uantize|Integer|QLinear|QOrdered|QGemm|QAttention|QEmbed|QMoE|NBits|Bnb4|FpQ4")
RANDOM_OPERATORS = frozenset(
    ["Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"]
)


def is_quantized(header: ModelHeader) -> bool:
    """Whether the model is in QDQ form, computes on integers, or keeps quantized weights."""
    if isinstance(header, TfliteHeader):
        return header.quantized
    return isinstance(header, OnnxHeader | OrtHeader) and any(map(_QUANTIZED.search, header.operators))


def random_operators(header: OnnxHeader | OrtHeader) -> list[str]:
    return [name for name in header.operators if name in RANDOM_OPERATORS]


def choose_tolerance(models: Mapping[Path, ModelHeader], relative: float | None, min_snr_db: float | None) -> Tolerance:
    """The tolerance that the least exact of `models` needs, unless `relative` is given. The first is deployed."""
    if any(map(is_quantized, models.values())):
        zero_points = _zero_points(*next(iter(models.items())))
        bound = FLOAT32_TOLERANCE if relative is None else relative
        return Tolerance(bound, snr_budget_db(min_snr_db, relative), zero_points)
    if relative is not None:
        return Tolerance(relative)
    halved = any(_computes_in_float16(path, header) for path, header in models.items())
    return Tolerance(FLOAT16_TOLERANCE if halved else FLOAT32_TOLERANCE)


def snr_budget_db(min_snr_db: float | None, relative: float | None) -> float:
    if min_snr_db is not None:
        return min_snr_db
    if relative is None:
        return DEFAULT_MIN_SNR_DB
    # The bound limits the noise's share of the signal: 0.05 is the default 26 dB.
    return min(-20 * math.log10(relative), MAX_SNR_DB) if relative else MAX_SNR_DB


def _zero_points(path: Path, header: ModelHeader) -> dict[str, int] | None:
    if isinstance(header, TfliteHeader):
        outputs = {spec.name for spec in header.outputs}
        uniform = (entry for entry in header.quantization if len(set(entry.zero_points)) == 1)
        return {entry.name: entry.zero_points[0] for entry in uniform if entry.name in outputs} or None
    if not isinstance(header, OnnxHeader) or not any(spec.dtype in ("int8", "uint8") for spec in header.outputs):
        return None
    from edgehaul.checking.onnx_file import output_zero_points

    return output_zero_points(path) or None


def _computes_in_float16(path: Path, header: ModelHeader) -> bool:
    if not isinstance(header, OnnxHeader | OrtHeader | TfliteHeader):
        return True  # An NPU does, whatever types its inputs and outputs have.
    if any(spec.dtype == "float16" for spec in (*header.inputs, *header.outputs)):
        return True
    if isinstance(header, TfliteHeader) or "Cast" not in header.operators:
        return False
    if isinstance(header, OrtHeader):
        return True  # Its casts may well be to float16.
    # Converters keep float32 inputs and outputs by casting at the edges, which the header does not show.
    from edgehaul.checking.onnx_file import casts_to_float16

    return casts_to_float16(path)
