"""A model to compile, with all that its result is judged by."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from edgehaul.checking import Reference, make_reference
from edgehaul.checking.host_runtime import read_onnx_header
from edgehaul.checking.interface import Interface
from edgehaul.checking.precision import snr_budget_db
from edgehaul.compiling.options import CompileOptions
from edgehaul.samples import PLAIN_IMAGES, ImageOptions, Samples
from edgehaul_core.comparison import FLOAT16_TOLERANCE, Tolerance
from edgehaul_core.headers import OnnxHeader, external_paths
from edgehaul_core.tensors import Tensors

CHECKED_CALIBRATION_SAMPLES = 4
"""How many calibration samples stand in for `--inputs`. They travel with every release."""


@dataclass(frozen=True)
class Job:
    """`reference` is in the compiled model's layout. `relative` is the user's `--tolerance`."""

    source: Path
    header: OnnxHeader
    options: CompileOptions
    reference: Reference
    relative: float | None = None
    images: ImageOptions = PLAIN_IMAGES
    checks_on_calibration: bool = False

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
    ) -> Job:
        """Runs the reference. `options` must be validated."""
        header = read_onnx_header(model, "Only an ONNX or Paddle model can be compiled.")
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
        )
        return cls(model, header, options, reference, tolerance, images, borrows)

    @property
    def data_files(self) -> dict[str, Path]:
        return external_paths(self.source, self.header)

    @property
    def source_reference(self) -> Reference:
        """The reference in the source's layout."""
        interface, reference = _interface(self.options), self.reference
        inputs = interface.fixed(self.header.inputs)
        return replace(
            reference,
            inputs=tuple(interface.inward(sample, inputs) for sample in reference.inputs),
            expected=tuple(interface.inward(sample, self.header.outputs) for sample in reference.expected),
        )

    def calibration(self) -> Iterator[Tensors]:
        assert self.options.calibration is not None
        return _interface(self.options).stream(self.options.calibration, self.header.inputs, self.images)

    def quantized_reference(self, method: str) -> Reference:
        """The same samples, with the budget of that method. It holds on generated samples too."""
        tolerance = self.reference.tolerance
        if method != "fp16" or self.options.min_snr_db is not None:
            tolerance = replace(tolerance, min_snr_db=snr_budget_db(self.options.min_snr_db, self.relative))
        elif self.relative is None:
            tolerance = Tolerance(FLOAT16_TOLERANCE)
        return replace(self.reference, tolerance=tolerance, generated=False)


def _interface(options: CompileOptions) -> Interface:
    return Interface(options.input_shapes, options.layout == "nhwc")
