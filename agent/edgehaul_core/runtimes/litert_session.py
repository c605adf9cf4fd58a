"""A LiteRT interpreter in Edgehaul's terms, for workers and for the host's reference runs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Optional

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgehaul_core.errors import EdgehaulError, OutOfMemoryError, UnsupportedModelError
from edgehaul_core.headers import TfliteHeader
from edgehaul_core.tensors import NUMERIC_DTYPES, STRING, Array, Tensors, rejection
from edgehaul_core.text import decode

RUNTIME = f"LiteRT {ai_edge_litert.__version__}"

_FAILURES = (ValueError, RuntimeError, MemoryError)
_FILE_POSITION = re.compile(r"\S+\.(?:cc|h):\d+ ")
_UNRESOLVED = re.compile(r"unresolved custom op: ([^\s.]+)")
_NO_MEMORY = re.compile(r"bad_alloc|out of memory|failed to allocate", re.IGNORECASE)


class LiteRtSession:
    """A loaded model's first graph. Free dimensions follow each run's inputs, and variable tensors start anew.

    Without `optimize`, LiteRT's own kernels compute in place of XNNPACK's.
    """

    def __init__(self, path: Path, header: TfliteHeader, *, threads: Optional[int] = None, optimize: bool = True):
        _require_supported(header)
        self.inputs, self.outputs = header.inputs, header.outputs
        resolver = OpResolverType.AUTO if optimize else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self._options = {"model_path": str(path), "num_threads": threads, "experimental_op_resolver_type": resolver}
        self._shapes: Optional[list[tuple[int, ...]]] = None
        try:
            self._interpreter = Interpreter(**self._options)
            self._input_indices = [detail["index"] for detail in self._interpreter.get_input_details()]
            self._output_indices = [detail["index"] for detail in self._interpreter.get_output_details()]
        except _FAILURES as error:
            raise _load_error(error) from error
        try:
            self._resize([tuple(detail["shape"]) for detail in self._interpreter.get_input_details()])
        except _FAILURES as error:
            # The file gives free dimensions as 1, which may be too small for the model's own kernels.
            if _UNRESOLVED.search(str(error)) or not any(None in (spec.shape or ()) for spec in self.inputs):
                raise _load_error(error) from error
            self._start_over()

    def run(self, inputs: Tensors) -> dict[str, Array]:
        """Raises InvalidInputError when the model rejects the values or their sizes, and stays usable."""
        arrays = [inputs[spec.name] for spec in self.inputs]
        try:
            self._resize([array.shape for array in arrays])
            self._interpreter.reset_all_variables()
            for index, array in zip(self._input_indices, arrays):
                self._interpreter.set_tensor(index, array)
            self._interpreter.invoke()
            values = [self._interpreter.get_tensor(index) for index in self._output_indices]
        except _FAILURES as error:
            self._start_over()
            text = _plain(error)
            if _UNRESOLVED.search(text):
                raise _load_error(error) from error
            if _NO_MEMORY.search(text):
                raise OutOfMemoryError(f"the model ran out of memory: {text}") from error
            raise rejection(text, self.inputs, inputs) from error
        return {spec.name: _as_array(value) for spec, value in zip(self.outputs, values)}

    def _resize(self, shapes: list[tuple[int, ...]]) -> None:
        if shapes != self._shapes:
            for index, shape in zip(self._input_indices, shapes):
                self._interpreter.resize_tensor_input(index, shape)
            self._interpreter.allocate_tensors()
            self._shapes = shapes

    def _start_over(self) -> None:
        """A failure can leave the graph half handed over to XNNPACK."""
        self._interpreter, self._shapes = Interpreter(**self._options), None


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
