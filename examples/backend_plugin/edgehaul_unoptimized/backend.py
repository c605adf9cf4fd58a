"""The `unoptimized` back end: ONNX Runtime runs each node as it is written. Only a worker imports this module."""

from __future__ import annotations

import onnxruntime

from edgehaul_agent.backends.protocol import LoadInputs, Signature
from edgehaul_core.manifest import RunOptions
from edgehaul_core.messages import Capabilities, DeviceSettings
from edgehaul_core.tensors import Array, Tensors
from edgehaul_unoptimized import SPEC

RUNTIME = f"ONNX Runtime {onnxruntime.__version__}, unoptimized"


def probe(settings: DeviceSettings) -> Capabilities:
    return Capabilities(SPEC.name, SPEC.formats, RUNTIME, run_options=("threads",))


def set_device(settings: DeviceSettings) -> Device:
    return Device()


class Device:
    def load(self, files: LoadInputs, options: RunOptions) -> Model:
        return Model(files, options)

    def reset(self) -> None:
        """A processor keeps no state beyond the session."""


class Model:
    def __init__(self, files: LoadInputs, options: RunOptions) -> None:
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.intra_op_num_threads = options.threads or 0
        self._session = onnxruntime.InferenceSession(str(files.path), settings, ["CPUExecutionProvider"])
        self._header = files.header

    def describe(self) -> Signature:
        return Signature(self._header.inputs, self._header.outputs, RUNTIME)

    def run(self, inputs: Tensors) -> dict[str, Array]:
        names = [spec.name for spec in self._header.outputs]
        return dict(zip(names, self._session.run(names, dict(inputs))))

    def unload(self) -> None:
        del self._session
