"""The `rknn-sim` back end: a real `.rknn`'s descriptors and refusals, with answers from Rockchip's own simulator.

That simulator runs only a model that was built in its own process. So the worker builds the release's ONNX again, for
the same chip and from the same calibration samples.
"""

from __future__ import annotations

from pathlib import Path
from typing import Optional, cast

from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_agent.backends.rknn_sim.process import InstalledToolkit, SimulatorProcess, find_toolkit
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats import ModelHeader, RknnHeader, read_header
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.rockchip.toolkit_job import CALIBRATION_FILE, ToolkitJob
from edgehaul_core.tensors import Array, Tensors

OPENS_NO_DRIVER = True
_PUSH_THE_SOURCE = "Push the ONNX model itself, with --quantize static and --calibration for int8."


def probe(settings: DeviceSettings) -> Capabilities:
    return Capabilities("rknn-sim", ("rknn",), find_toolkit().name, simulated=True, soc=settings.soc)


def set_device(settings: DeviceSettings) -> SimulatedNpu:
    return SimulatedNpu(find_toolkit())


class SimulatedNpu:
    def __init__(self, toolkit: InstalledToolkit) -> None:
        self._toolkit = toolkit

    def load(self, files: LoadInputs, options: RunOptions) -> SimulatedRknnModel:
        return SimulatedRknnModel(self._toolkit, cast(RknnHeader, files.header), files.stand_in)

    def reset(self) -> None:
        """No device was set."""


class SimulatedRknnModel:
    """With no `source`, it can only be described."""

    def __init__(self, toolkit: InstalledToolkit, header: RknnHeader, source: Optional[Path]) -> None:
        self._header, self._provider = header, toolkit.name
        self._process: Optional[SimulatorProcess] = None
        if source is not None:
            onnx = read_header(source)
            own = {spec.name: spec for spec in (*header.inputs, *header.outputs)}
            _require_same_names(header, onnx)
            inputs, outputs = ([own[spec.name] for spec in side] for side in (onnx.inputs, onnx.outputs))
            self._process = SimulatorProcess(toolkit, _job(header, source, onnx), inputs, outputs)

    def describe(self) -> Signature:
        header = self._header
        if self._process is None:
            note = "the .rknn was parsed but not executed, and without its source the simulator cannot run it"
        else:
            note = (
                "the .rknn itself was not executed; Rockchip's simulator computes its ONNX source on the CPU, "
                f"built again for the {header.soc} in {header.precision}"
            )
        return Signature(header.inputs, header.outputs, self._provider, note, runnable=self._process is not None)

    def run(self, inputs: Tensors) -> dict[str, Array]:
        if self._process is None:
            raise UnsupportedModelError(
                "Rockchip's simulator cannot load an .rknn, and this one was pushed without its source",
                hint=_PUSH_THE_SOURCE,
            )
        return self._process.run(inputs)

    def unload(self) -> None:
        if self._process:
            self._process.close()


def _require_same_names(header: RknnHeader, onnx: ModelHeader) -> None:
    own, theirs = (
        [sorted(spec.name for spec in side) for side in (each.inputs, each.outputs)] for each in (header, onnx)
    )
    if own != theirs:
        raise UnsupportedModelError(
            f"the .rknn has the inputs and outputs {own}, and its source has {theirs}", hint=_PUSH_THE_SOURCE
        )


def _job(header: RknnHeader, source: Path, onnx: ModelHeader) -> ToolkitJob:
    """Refuses a model whose build cannot be repeated."""
    calibration = source.with_name(CALIBRATION_FILE)
    calibrated = header.is_quantized() and not onnx.is_quantized()
    if header.normalized or (calibrated and not calibration.is_file()):
        lacking = "the mean and deviation that it applies" if header.normalized else "its calibration samples"
        raise UnsupportedModelError(
            f"the simulator must build this .rknn again, and its source lacks {lacking}", hint=_PUSH_THE_SOURCE
        )
    shapes = {spec.name: [size for size in spec.shape or () if isinstance(size, int)] for spec in header.inputs}
    is_fixed = all(spec.shape == tuple(shapes[spec.name]) for spec in onnx.inputs)
    return ToolkitJob(
        str(source),
        header.soc,
        calibration=str(calibration) if calibrated else "",
        min_cosine=header.min_cosine,
        input_shapes={} if is_fixed else {spec.name: shapes[spec.name] for spec in onnx.inputs},
    )
