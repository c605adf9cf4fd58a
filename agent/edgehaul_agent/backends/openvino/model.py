"""A compiled OpenVINO model, under the names of its ONNX file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgehaul_agent.backends.openvino.runtime import RUNTIME, cause_of, is_out_of_memory
from edgehaul_agent.backends.protocol import Signature
from edgehaul_core.errors import BackendError, InvalidInputError, OutOfMemoryError, UnsupportedModelError
from edgehaul_core.formats.onnx.graph import read_wiring
from edgehaul_core.measurement import LayerTrace, TracedLayer
from edgehaul_core.tensors import Array, Tensors, rejection

_WIDE_INTEGERS = ("int64", "uint64", "uint32")
_INT32 = np.iinfo(np.int32)


class OpenVinoModel:
    """Threads may share it. `unit` is CPU, GPU or NPU. `faults` name the flags of its last output, if it has guards."""

    def __init__(self, compiled: Any, signature: Signature, path: Path, unit: str, faults: Sequence[str]) -> None:
        self._compiled, self._path, self._unit, self._faults = compiled, path, unit, faults
        inputs, outputs = _places(compiled.inputs), _places(compiled.outputs)
        if lost := [spec.name for spec in signature.outputs if spec.name not in outputs]:
            raise UnsupportedModelError(f"{RUNTIME} has lost the model's output {lost[0]!r}")
        # OpenVINO drops an input that no node reads.
        self._inputs = [(spec.name, inputs[spec.name]) for spec in signature.inputs if spec.name in inputs]
        self._narrowed = [
            spec.name for spec in signature.inputs if spec.name in inputs and spec.dtype in _WIDE_INTEGERS
        ]
        self._outputs = [(spec.name, outputs[spec.name], spec.dtype) for spec in signature.outputs]
        shaped = (
            replace(spec, shape=tuple(shape.to_shape())) if (shape := port.partial_shape).is_static else spec
            for spec, port in ((spec, compiled.outputs[outputs[spec.name]]) for spec in signature.outputs)
        )
        self._signature = replace(signature, outputs=tuple(shaped))
        self._idle = [compiled.create_infer_request()]

    def describe(self) -> Signature:
        return self._signature

    def run(self, inputs: Tensors) -> dict[str, Array]:
        for name in self._narrowed:
            _require_int32(name, inputs[name])
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled.create_infer_request()
        try:
            results = request.infer({place: inputs[name] for name, place in self._inputs}, share_inputs=True)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise OutOfMemoryError(f"the model ran out of memory: {cause_of(error)}") from error
            if self._unit != "CPU" and "shape" not in str(error).lower():
                raise BackendError(f"the {self._unit} failed: {cause_of(error)}") from error
            raise rejection(cause_of(error), self._signature.inputs, inputs) from error
        self._idle.append(request)
        arrays = results.to_tuple()
        if self._faults and arrays[-1].any():
            hint = f"Check the request. If it is right, use the cpu back end, since {RUNTIME} cannot compute it."
            raise InvalidInputError(
                f"the model cannot run these inputs: {self._faults[arrays[-1].argmax()]}", hint=hint
            )
        return {name: arrays[place].astype(dtype, copy=False) for name, place, dtype in self._outputs}

    def layers(self) -> LayerTrace:
        """The times are OpenVINO's averages over the runs."""
        nodes = {
            name: node.label for node in read_wiring(self._path).nodes for name in (*node.outputs, node.name) if name
        }
        fused = dict(self._fused_names())
        layers = tuple(
            TracedLayer(
                entry.node_name,
                entry.node_type,
                round(entry.real_time.total_seconds() * 1e9),
                self._unit,
                tuple(dict.fromkeys(nodes[name] for name in fused.get(entry.node_name, ()) if name in nodes)),
            )
            for entry in self._idle[-1].profiling_info
            if entry.real_time and entry.node_type not in ("Parameter", "Result", "Input", "Output")
        )
        return LayerTrace(layers) if layers else LayerTrace(reason="the runtime timed no layer")

    def unload(self) -> None:
        del self._idle, self._compiled

    def _fused_names(self) -> Iterator[tuple[str, list[str]]]:
        """Each layer, with the names of the nodes or tensors that went into it."""
        for layer in self._compiled.get_runtime_model().get_ops():
            facts = layer.get_rt_info()
            names = facts["originalLayersNames"].astype(str).split(",") if "originalLayersNames" in facts else []
            # A node that OpenVINO splits or rewrites gets suffixes, as in conv1/WithoutBiases.
            yield layer.friendly_name, [form for name in names for form in (name, name.rpartition("/")[0])]


def _require_int32(name: str, array: Array) -> None:
    """OpenVINO computes wider integers in int32, and lets them wrap around."""
    for value in (int(array.min(initial=0)), int(array.max(initial=0))):
        if not _INT32.min <= value <= _INT32.max:
            raise InvalidInputError(
                f"input {name!r} holds {value}, and {RUNTIME} computes integers in 32 bits",
                hint="Use the cpu back end for such values.",
            )


def _places(ports: Any) -> dict[str, int]:
    return {name: place for place, port in enumerate(ports) for name in port.get_names()}
