"""The `ascend-sim` back end: a real `.om`'s descriptors and refusals, with answers from its source ONNX.

A CPU cannot execute an `.om`: atc's fused operators drop their parameters, so a guess would give wrong
numbers and no error.
"""

from __future__ import annotations

from pathlib import Path

from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_core.ascend.pairing import pair_with_source
from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.formats import ModelHeader
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.tensors import Array, Tensors
from edgehaul_core.vision.recipe import Preprocessing

OPENS_NO_DRIVER = True
_RUNTIME = "the Ascend simulator"


def probe(settings: DeviceSettings) -> Capabilities:
    return Capabilities("ascend-sim", ("om",), _RUNTIME, simulated=True, soc=settings.soc)


def set_device(settings: DeviceSettings) -> SimulatedDevice:
    return SimulatedDevice()


class SimulatedDevice:
    def load(self, files: LoadInputs, options: RunOptions) -> DescribedModel | ComputedModel:
        if files.stand_in is None:
            return DescribedModel(files.header)
        return ComputedModel(files.header, files.stand_in, files.pictures)

    def reset(self) -> None:
        """No device was set."""


class DescribedModel:
    def __init__(self, header: ModelHeader) -> None:
        self._header = header

    def describe(self) -> Signature:
        note = "the .om was parsed but not executed, and without --source the simulator cannot run it"
        return Signature(self._header.inputs, self._header.outputs, _RUNTIME, note, runnable=False)

    def run(self, inputs: Tensors) -> dict[str, Array]:
        raise UnsupportedModelError(
            "the simulator cannot execute an .om, and this one was pushed without its source",
            hint="Push it again with --source MODEL.onnx, or to a real Ascend device.",
        )

    def unload(self) -> None:
        """Nothing was loaded."""


class ComputedModel:
    def __init__(self, header: ModelHeader, source: Path, pictures: Preprocessing | None) -> None:
        # Describing an .om must work on a device that has no ONNX Runtime.
        from edgehaul_core.runtimes.ort_session import OrtSession, session_options

        self._header = header
        self._session = OrtSession(source, session_options())
        self._pairing = pair_with_source(header, self._session.inputs, self._session.outputs, pictures)

    def describe(self) -> Signature:
        note = "the .om itself was not executed; answers come from its source ONNX, on the CPU"
        return Signature(self._header.inputs, self._header.outputs, _RUNTIME, note)

    def run(self, inputs: Tensors) -> dict[str, Array]:
        return self._pairing.from_source(self._session.run(self._pairing.to_source(inputs)))

    def unload(self) -> None:
        del self._session
