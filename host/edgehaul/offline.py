"""The Python API's functions that need no device."""

from __future__ import annotations

from pathlib import Path

from edgehaul.checking import make_reference
from edgehaul.compiling import CompileOptions, CompileReport, compile_model
from edgehaul.deploying.options import StrPath
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul_core.headers import ModelHeader, read_header


def inspect(model: StrPath) -> ModelHeader:
    """What a model file is, read with no runtime. The result has further fields for each format."""
    return read_header(Path(model))


def compile(
    model: StrPath,
    output: StrPath,
    options: CompileOptions | None = None,
    *,
    inputs: Samples | None = None,
    tolerance: float | None = None,
    images: ImageOptions = PLAIN_IMAGES,
) -> CompileReport:
    """Write an optimized copy of `model`, unless it answers `inputs` (or generated samples) differently."""
    reference = make_reference(Path(model), inputs=inputs, tolerance=tolerance, images=images)
    return compile_model(Path(model), Path(output), options or CompileOptions(), reference)
