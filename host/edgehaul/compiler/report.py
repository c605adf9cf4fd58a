"""The compilation report. `dataclasses.asdict` converts it for JSON."""

from __future__ import annotations

from dataclasses import dataclass

from edgehaul.compiler.quantization.report import QuantizationReport
from edgehaul_core.comparison import OutputComparison, Tolerance
from edgehaul_core.vision.recipe import Recipe

INT8_NOT_USED = "int8 was preferred, and is not used"
CALIBRATED_WARNING = (
    "the budget was checked on calibration samples, which overstates accuracy; give others with --inputs"
)
TUNING_KEY = "edgehaul.tuning"
"""The ONNX metadata key under which a tuned model records what it was tuned for."""
RECIPE_KEY = "edgehaul.recipe"
"""The ONNX metadata key under which a compiled or tuned model keeps its recipe."""


@dataclass(frozen=True)
class PassReport:
    """What one pass did. `fault` is set if the pass was left out, and describes its error."""

    name: str
    changed: bool
    detail: str
    fault: str = ""


@dataclass(frozen=True)
class AtcReport:
    """How an `.om` was built. `place` is "host" or "device", and `version` is the CANN version there."""

    soc: str
    precision_mode: str
    place: str
    version: str | None
    arguments: tuple[str, ...]


@dataclass(frozen=True)
class RknnReport:
    """How an `.rknn` was built. `precision` is float16 or int8, and `version` is that of rknn-toolkit2.

    With `min_cosine`, layers whose int8 outputs had a lower cosine similarity to their float ones stayed in float16.
    """

    soc: str
    precision: str
    version: str
    calibration_samples: int
    min_cosine: float | None


@dataclass(frozen=True, kw_only=True)
class CompileReport:
    """Node counts include subgraphs and leave out Constant nodes. Sizes include external data.

    `comparison` holds each output's worst sample, judged by `tolerance`; `comparison_before` holds the same
    before quantization. `skip_reason` is set when the result was not shown to match the reference: nothing
    could be compared, or the samples prove nothing. `sample_kind` says whether those were "real" or "generated". With
    `atc`, the node counts and the comparison are those of the ONNX model that atc was given. With `rknn` the node
    counts are too, and the comparison is of the answers of Rockchip's simulator, except in a push of float16.
    The result keeps its `recipe`: in `recipe_file`, if it is not ONNX.
    """

    output: str
    data_file: str | None = None
    tailoring_file: str | None = None
    recipe: Recipe | None = None
    recipe_file: str | None = None
    target: str | None = None
    opset_before: int | None = None
    opset_after: int | None = None
    nodes_before: int
    nodes_after: int
    size_before_bytes: int
    size_after_bytes: int
    passes: tuple[PassReport, ...]
    quantization: QuantizationReport | None = None
    atc: AtcReport | None = None
    rknn: RknnReport | None = None
    tolerance: Tolerance
    comparison_before: tuple[OutputComparison, ...] = ()
    comparison: tuple[OutputComparison, ...]
    skip_reason: str
    sample_kind: str | None = None
    warnings: tuple[str, ...] = ()
    cached: bool = False
    tools: dict[str, str]
