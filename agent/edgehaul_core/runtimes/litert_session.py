"""A LiteRT interpreter in Edgehaul's terms, for workers and for the host's reference runs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from edgehaul_core.errors import EdgehaulError, OutOfMemoryError, UnsupportedModelError
from edgehaul_core.formats import TfliteHeader
from edgehaul_core.formats.binary.source import open_source
from edgehaul_core.formats.tflite_model import TfliteGraph, read_graphs
from edgehaul_core.padding import PaddedList, cleared
from edgehaul_core.tensors import NUMERIC_DTYPES, STRING, Array, Tensors, TensorSpec, rejection
from edgehaul_core.text import decode

RUNTIME = f"LiteRT {ai_edge_litert.__version__}"

_FAILURES = (ValueError, RuntimeError, MemoryError)
_FILE_POSITION = re.compile(r"\S+\.(?:cc|h):\d+ ")
_UNRESOLVED = re.compile(r"unresolved custom op: ([^\s.]+)")
_NO_MEMORY = re.compile(r"bad_alloc|out of memory|failed to allocate", re.IGNORECASE)


@dataclass(frozen=True)
class _EntryPoint:
    """A graph under one set of names. `outputs` gives each name's position among the graph's outputs."""

    graph: TfliteGraph
    inputs: tuple[TensorSpec, ...]
    outputs: dict[str, int]
    padded: tuple[PaddedList, ...] = ()


class LiteRtSession:
    """A loaded model. Free dimensions follow each run's inputs, and variable tensors start anew.

    The inputs' names choose what runs: the header's names, or the tensors' own names in the graph that serves or in the
    first graph. The outputs are named in the same way. `other_inputs` has the descriptors for the latter two.
    Without `optimize`, LiteRT's own kernels compute in place of XNNPACK's.
    """

    def __init__(self, path: Path, header: TfliteHeader, *, threads: Optional[int] = None, optimize: bool = True):
        _require_supported(header)
        self.inputs, self.outputs = header.inputs, header.outputs
        with open_source(path) as source:
            graphs = read_graphs(source)
        self._first = graphs[-1]
        first_inputs = [port.spec for port in self._first.inputs]
        resolver = OpResolverType.AUTO if optimize else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._options = {"model_path": str(path), "num_threads": threads, "experimental_op_resolver_type": resolver}
        self._shapes: Optional[list[tuple[int, ...]]] = None
        try:
            self._interpreter = Interpreter(**self._options)
        except _FAILURES as error:
            raise _load_error(error) from error
        try:
            self._resize([tuple(detail["shape"]) for detail in self._interpreter.get_input_details()])
        except _FAILURES as error:
            # The file gives free dimensions as 1, which may be too small for the model's own kernels.
            if _UNRESOLVED.search(str(error)) or not any(None in (spec.shape or ()) for spec in first_inputs):
                raise _load_error(error) from error
            self._start_over()
        self._entry_points = _entry_points(graphs)
        self.other_inputs = tuple(entry.inputs for entry in self._entry_points.values())[1:]
        self.padded = tuple(padded for entry in self._entry_points.values() for padded in entry.padded)
        if graphs[0] is self._first and not any(None in (spec.shape or ()) for spec in first_inputs):
            self.outputs = tuple(map(_sized, self.outputs, self._interpreter.get_output_details()))

    def run(self, inputs: Tensors) -> dict[str, Array]:
        """Raises InvalidInputError when the model rejects the values or their sizes, and stays usable."""
        entry = self._entry_points[frozenset(inputs)]
        arrays = [inputs[spec.name] for spec in entry.inputs]
        try:
            values = self._run_signature(entry.graph, arrays) if entry.graph.index else self._run_first(arrays)
        except _FAILURES as error:
            self._start_over()
            text = _plain(error)
            if _UNRESOLVED.search(text):
                raise _load_error(error) from error
            if _NO_MEMORY.search(text):
                raise OutOfMemoryError(f"the model ran out of memory: {text}") from error
            raise rejection(text, entry.inputs, inputs) from error
        return cleared({name: _as_array(values[position]) for name, position in entry.outputs.items()}, entry.padded)

    def _run_first(self, arrays: list[Array]) -> list[Any]:
        interpreter = self._interpreter
        self._resize([array.shape for array in arrays])
        interpreter.reset_all_variables()
        # Nodes that follow would read an earlier request's detections past the count.
        for node in self._first.detections:
            for index in node.outputs:
                interpreter.tensor(index)().fill(0)
        for port, array in zip(self._first.inputs, arrays):
            interpreter.set_tensor(port.index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(port.index) for port in self._first.outputs]

    def _run_signature(self, graph: TfliteGraph, arrays: list[Array]) -> list[Any]:
        runner = self._interpreter.get_signature_runner(graph.signature)
        values = runner(**{str(port.signature_name): array for port, array in zip(graph.inputs, arrays)})
        return [values[port.signature_name] for port in graph.outputs]

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        if shapes != self._shapes:
            for port, shape in zip(self._first.inputs, shapes):
                self._interpreter.resize_tensor_input(port.index, shape)
            self._interpreter.allocate_tensors()
            self._shapes = shapes

    def _start_over(self) -> None:
        """A failure can leave the graph half handed over to XNNPACK."""
        self._interpreter, self._shapes = Interpreter(**self._options), None


def _entry_points(graphs: Sequence[TfliteGraph]) -> dict[frozenset[str], _EntryPoint]:
    """By the names of their inputs. Where two namings of one graph share those, the answer has the outputs of both."""
    found: dict[frozenset[str], _EntryPoint] = {}
    for graph, own_names in [(graphs[0], False), *((graph, True) for graph in graphs)]:
        inputs = tuple(replace(port.spec, name=port.tensor_name) if own_names else port.spec for port in graph.inputs)
        names = [port.tensor_name if own_names else port.spec.name for port in graph.outputs]
        key = frozenset(spec.name for spec in inputs)
        entry = found.setdefault(key, _EntryPoint(graph, inputs, {}))
        if entry.graph is graph:
            added = {name: position for position, name in enumerate(names) if name not in entry.outputs}
            padded = (*entry.padded, *_padded(graph, names)) if added else entry.padded
            found[key] = replace(entry, outputs={**entry.outputs, **added}, padded=padded)
    return found


def _padded(graph: TfliteGraph, names: list[str]) -> list[PaddedList]:
    named = {port.index: name for port, name in zip(graph.outputs, names)}
    return [
        PaddedList(
            named[node.outputs[-1]],
            tuple(named[index] for index in node.outputs[:-1] if index in named),
            1 if options.get("use_regular_nms") else int(options.get("max_classes_per_detection", 1)),
        )
        for node in graph.detections
        if node.outputs and node.outputs[-1] in named
        for options in [flexbuffers.Loads(node.options)]
    ]


def _sized(spec: TensorSpec, detail: dict[str, Any]) -> TensorSpec:
    shape = tuple(map(int, detail["shape"]))
    return replace(spec, shape=shape) if spec.shape is None and shape else spec


def _require_supported(header: TfliteHeader) -> None:
    if flex := [name for name in header.custom_operators if name.startswith("Flex")]:
        raise UnsupportedModelError(
            f"the model needs TensorFlow's own kernels, which {RUNTIME} lacks: {', '.join(flex)}",
            hint="Convert it with built-in operators only (no SELECT_TF_OPS), or export it to ONNX.",
        )
    for spec in (*header.inputs, *header.outputs):
        if spec.dtype != STRING and spec.dtype not in NUMERIC_DTYPES:
            raise UnsupportedModelError(
                f"{spec.name!r} is a tensor of {spec.dtype}",
                hint="Export the model with inputs and outputs of booleans, integers, floats or strings.",
            )


def _plain(error: BaseException) -> str:
    return " ".join(_FILE_POSITION.sub("", str(error)).split()) or "out of memory" * isinstance(error, MemoryError)


def _load_error(error: BaseException) -> EdgehaulError:
    text = _plain(error)
    if found := _UNRESOLVED.search(text):
        hint = "Export the model with built-in operators only."
        if found[1] == "edgetpu-custom-op":
            hint = "It was compiled for a Coral Edge TPU; push the .tflite that it was compiled from."
        return UnsupportedModelError(
            f"the model needs the custom operator {found[1]}, which {RUNTIME} lacks", hint=hint
        )
    message = f"{RUNTIME} cannot load the model: {text}"
    if _NO_MEMORY.search(text):
        return OutOfMemoryError(message)
    return UnsupportedModelError(message, hint="Convert it again, or upgrade LiteRT if the model is newer.")


def _as_array(value: Any) -> Array:
    array = np.asarray(value)
    if array.dtype.kind not in "OS":
        return array
    return np.array([decode(item) for item in array.flat], object).reshape(array.shape)
