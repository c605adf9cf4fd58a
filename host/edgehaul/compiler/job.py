"""A model to compile, with the reference that the result must match."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from edgehaul.check import Reference, make_reference
from edgehaul.check.framework import FrameworkModel
from edgehaul.check.host_runtime import read_onnx_header
from edgehaul.check.interface import Interface
from edgehaul.compiler.options import CompileOptions
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul.samples.labelled.budget import AccuracyJudge
from edgehaul_core.formats import OnnxHeader, external_paths
from edgehaul_core.tensors import Tensors

CHECKED_CALIBRATION_SAMPLES = 8
"""How many calibration samples are used when there is no `--inputs`. They are sent with every release."""


@dataclass(frozen=True)
class CompileJob:
    """`reference` is in the compiled model's layout. A `judge` holds quantization to accuracy on labelled data."""

    source: Path
    header: OnnxHeader
    options: CompileOptions
    reference: Reference
    images: ImageOptions = PLAIN_IMAGES
    checks_on_calibration: bool = False
    judge: AccuracyJudge[Path] | None = None

    @classmethod
    def prepare(
        cls,
        model: Path,
        options: CompileOptions,
        *,
        source: Path | None = None,
        inputs: Samples | None = None,
        expected: Samples | None = None,
        tolerance: float | None = None,
        images: ImageOptions = PLAIN_IMAGES,
        framework: FrameworkModel | None = None,
    ) -> CompileJob:
        """Create the job, running the source model to get its reference. `options` must be validated."""
        header = read_onnx_header(model, "Only an ONNX, PyTorch or Paddle model can be compiled.")
        interface = _interface(options)
        interface.require_fit(header.inputs)
        borrows = inputs is None and expected is None and options.calibration is not None
        if borrows and options.calibration is not None:
            stream = interface.stream(options.calibration, header.inputs, images)
            inputs = list(islice(stream, CHECKED_CALIBRATION_SAMPLES))
        reference = make_reference(
            model,
            source=source,
            inputs=inputs,
            expected=expected,
            tolerance=tolerance,
            min_snr_db=options.min_snr_db,
            images=images,
            interface=interface,
            framework=framework,
        )
        return cls(model, header, options, reference, images, borrows)

    @property
    def data_files(self) -> dict[str, Path]:
        return external_paths(self.source, self.header)

    @property
    def interface(self) -> Interface:
        return _interface(self.options)

    def calibration(self) -> Iterator[Tensors]:
        assert self.options.calibration is not None
        return self.interface.stream(self.options.calibration, self.header.inputs, self.images)

    def quantized_reference(self, method: str) -> Reference:
        """Return the reference with the bounds for a model that is quantized with `method`."""
        reference = self.reference.at(self.reference.precision.after(method))
        if self.judge is None or not reference.precision.budgeted:
            return reference
        from edgehaul.compiler.quantization.accuracy_search import loosened  # It loads onnx.

        return loosened(reference)


def _interface(options: CompileOptions) -> Interface:
    return Interface(options.input_shapes, options.layout == "nhwc")
