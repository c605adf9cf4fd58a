"""The value range assumed for calibration pictures, which a quantized model records in its metadata."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from edgehaul.samples import ImageOptions, Samples
from edgehaul.samples.load import has_pictures
from edgehaul_core.errors import CorruptModelError, UsageError
from edgehaul_core.formats import ModelHeader, NcnnHeader, OnnxHeader, RknnHeader
from edgehaul_core.formats.ncnn_model import read_ncnn_contents
from edgehaul_core.formats.onnx.graph import read_metadata
from edgehaul_core.manifest import InputRange
from edgehaul_core.serialization import from_data, to_data

if TYPE_CHECKING:
    from onnx import ModelProto

RANGE_KEY = "edgehaul.assumed_range"


def assumed_range(header: ModelHeader, calibration: Samples | None, images: ImageOptions) -> InputRange | None:
    """The range that calibration assumes, if it scales pictures to floats by default."""
    floats = [spec for spec in header.inputs if spec.dtype.startswith("float")]
    if calibration is None or images.mean or images.std or not floats or not has_pictures(calibration):
        return None
    return InputRange(floats[0].name, 0.0, 1.0)


def record_assumption(
    model: ModelProto, header: ModelHeader, calibration: Samples | None, images: ImageOptions
) -> tuple[str, ...]:
    """Record any assumed range in `model`, and return a warning about it."""
    if (assumed := assumed_range(header, calibration, images)) is None:
        return ()
    model.metadata_props.add(key=RANGE_KEY, value=json.dumps(to_data(assumed), sort_keys=True))
    return (assumed.warning,)


def read_picture_range(model: Path, header: ModelHeader) -> InputRange | None:
    if isinstance(header, RknnHeader) and header.assumes_unit_range:
        return InputRange(header.assumes_unit_range, 0.0, 1.0)
    text = read_metadata(model, RANGE_KEY) if isinstance(header, OnnxHeader) else None
    if isinstance(header, NcnnHeader):
        text = read_ncnn_contents(model).interface.assumed_range
    try:
        return None if text is None else from_data(InputRange, json.loads(text))
    except (ValueError, RecursionError, UsageError) as error:
        raise CorruptModelError(
            f"the {RANGE_KEY} metadata of {model.name} is malformed: {error}", hint="Quantize its source again."
        ) from error
