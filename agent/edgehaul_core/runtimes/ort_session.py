"""An ONNX Runtime session in Edgehaul's terms, for workers and for the host's reference runs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Optional, Union

import numpy as np
import onnxruntime as ort

from edgehaul_core.errors import (
    BackendError,
    CorruptModelError,
    EdgehaulError,
    OutOfMemoryError,
    UnsupportedModelError,
)
from edgehaul_core.formats import read_header
from edgehaul_core.formats.detect import is_ort
from edgehaul_core.tensors import NUMERIC_DTYPES, STRING, Array, Tensors, TensorSpec, rejection

_FATAL_ONLY = 4
_SIGNATURE_BYTES = 8
_DTYPES = {"float": "float32", "double": "float64", "string": STRING}
_CLASS_SCORES = re.compile(r"seq\(map\(\w+,tensor\(float\)\)\)")
# The runtime's status prefix, the worker's own path to the model, and C++ file positions with their signatures.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed: ?"
    r"|\S+\.(?:cc|h|cpp):\d+ .*?(?:\)(?: const)?|\)>|\]| was false\.) (?=[A-Z][a-z]+ )"
)
_FAILED_NODE = re.compile(r"Non-zero status code returned while running (\S+) node\. Name:('.*?') Status Message:")
_NO_MEMORY = re.compile(r"bad_alloc|Failed to allocate memory|out of memory", re.IGNORECASE)

# What a load failure's text contains, the error that it is, and the cure.
_LOAD_FAILURES: tuple[tuple[str, type[EdgehaulError], str], ...] = (
    (
        "is not a registered function/op",
        UnsupportedModelError,
        "It needs a custom operator library; export it with standard operators.",
    ),
    (
        "locale",
        UnsupportedModelError,
        "It needs that system locale: install it (locale-gen), or set the node's `locale` attribute to C.",
    ),
    ("Missing opset", UnsupportedModelError, "It names no opset; export it again with a current exporter."),
    ("Could not find an implementation", UnsupportedModelError, "This runtime has no kernel for that node."),
    ("ORT model verification failed", CorruptModelError, "Copy or compile the model again."),
    ("Protobuf parsing failed", CorruptModelError, "Copy or export the model again."),
)


def session_options(*, optimize: bool = True) -> ort.SessionOptions:
    options = ort.SessionOptions()
    # Failures arrive as exceptions; the runtime would also print each one.
    options.log_severity_level = _FATAL_ONLY
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


class OrtSession:
    """A loaded model whose inputs and outputs are all arrays.

    A ZipMap output becomes a matrix of scores, one column per class in the order of the sorted labels.
    Other outputs that are not tensors are left out.
    """

    def __init__(
        self,
        model: Union[Path, bytes],
        options: ort.SessionOptions,
        providers: Sequence[Any] = ("CPUExecutionProvider",),
    ) -> None:
        try:
            if isinstance(model, Path):
                _choose_format(model, options)
            source = model if isinstance(model, bytes) else str(model)
            self.native = ort.InferenceSession(source, options, providers=list(providers), enable_fallback=0)
        except Exception as error:  # The runtime's exceptions share no other base.
            raise _load_error(error) from error
        # Older runtimes ignore that argument, and would move to the CPU when a run fails.
        self.native.disable_fallback()
        self.inputs = tuple(_input_spec(node) for node in self.native.get_inputs())
        self.outputs = tuple(filter(None, map(_spec, self.native.get_outputs())))
        if isinstance(model, Path) and any(spec.shape == () for spec in (*self.inputs, *self.outputs)):
            # The runtime gives [] both for a scalar and for an unknown rank; the file tells them apart.
            header = read_header(model)
            self.inputs = _with_unknown_ranks(self.inputs, header.inputs)
            self.outputs = _with_unknown_ranks(self.outputs, header.outputs)
        if not self.outputs:
            raise UnsupportedModelError("none of the model's outputs is a tensor that Edgehaul can carry")
        self._run_options = ort.RunOptions()
        self._run_options.log_severity_level = _FATAL_ONLY

    def run(self, inputs: Tensors) -> dict[str, Array]:
        """Raises InvalidInputError when the model rejects the values or their sizes."""
        names = [spec.name for spec in self.outputs]
        try:
            values = self.native.run(names, dict(inputs), self._run_options)
        except Exception as error:  # The runtime's exceptions share no other base.
            text = _plain(error)
            if _NO_MEMORY.search(text):
                raise OutOfMemoryError(f"the model ran out of memory: {text}") from error
            raise rejection(text, self.inputs, inputs) from error
        return {name: _as_array(value) for name, value in zip(names, values)}


def _choose_format(model: Path, options: ort.SessionOptions) -> None:
    """Left alone, the runtime goes by a file's suffix."""
    with model.open("rb") as file:
        flat = is_ort(file.read(_SIGNATURE_BYTES))
    options.add_session_config_entry("session.load_model_format", "ORT" if flat else "ONNX")


def _plain(error: Exception) -> str:
    return " ".join(_FAILED_NODE.sub(r"the \1 node \2 failed:", _NOISE.sub("", str(error))).split())


def _load_error(error: Exception) -> EdgehaulError:
    text = _plain(error)
    message = f"ONNX Runtime {ort.__version__} cannot load the model: {text}"
    if _NO_MEMORY.search(text):
        return OutOfMemoryError(message)
    for sign, kind, hint in _LOAD_FAILURES:
        if sign in text:
            return kind(message, hint=hint)
    return BackendError(message)


def _spec(node: ort.NodeArg) -> Optional[TensorSpec]:
    if _CLASS_SCORES.fullmatch(node.type):
        return TensorSpec(node.name, "float32", (None, None))
    element = node.type.removeprefix("tensor(").removesuffix(")")
    dtype = _DTYPES.get(element, element)
    if dtype != STRING and dtype not in NUMERIC_DTYPES:
        return None
    return TensorSpec(node.name, dtype, tuple(node.shape))


def _input_spec(node: ort.NodeArg) -> TensorSpec:
    spec = _spec(node)
    if spec is None or not node.type.startswith("tensor("):
        raise UnsupportedModelError(
            f"input {node.name!r} is a {node.type}",
            hint="Export the model with inputs that are tensors of booleans, integers, floats or strings.",
        )
    return spec


def _with_unknown_ranks(specs: Sequence[TensorSpec], declared: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    unranked = {spec.name for spec in declared if spec.shape is None}
    return tuple(replace(spec, shape=None) if spec.name in unranked and not spec.shape else spec for spec in specs)


def _as_array(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value
    rows = [[scores[label] for label in sorted(scores)] for scores in value]
    return np.array(rows, np.float32) if rows else np.empty((0, 0), np.float32)
