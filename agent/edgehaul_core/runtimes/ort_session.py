"""An ONNX Runtime session in Edgehaul's terms, for workers and for the host's reference runs."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Optional, Union

import numpy as np
import onnxruntime as ort

from edgehaul_core.bfloat16 import PACKED, pack, unpack
from edgehaul_core.errors import (
    BackendError,
    CorruptModelError,
    EdgehaulError,
    OutOfMemoryError,
    UnsupportedModelError,
)
from edgehaul_core.formats import read_header
from edgehaul_core.formats.detect import is_ort
from edgehaul_core.tensors import BFLOAT16, NUMERIC_DTYPES, STRING, Array, Tensors, TensorSpec, element_dtype, rejection

_FATAL_ONLY = 4
_SIGNATURE_BYTES = 8
_DTYPES = {"float": "float32", "double": "float64", "string": STRING}
_ONNX_BFLOAT16 = 16
_HAS_BFLOAT16 = hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type")
_TENSOR = re.compile(r"(?:(optional|seq)\()?tensor\((\w+)\)+")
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
    Other outputs that are not tensors are left out. A bfloat16 tensor is held as float32.

    With `flatten_sequences`, a model that has only sequences to give can still be compared with another: each becomes
    an array of all its values, and an array of its tensors' ranks and sizes.
    """

    def __init__(
        self,
        model: Union[Path, bytes],
        options: ort.SessionOptions,
        providers: Sequence[Any] = ("CPUExecutionProvider",),
        *,
        flatten_sequences: bool = False,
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
        self.outputs = _output_specs(self.native.get_outputs(), self.inputs)
        if isinstance(model, Path) and any(spec.shape == () for spec in (*self.inputs, *self.outputs)):
            # The runtime gives [] both for a scalar and for an unknown rank; the file tells them apart.
            header = read_header(model)
            self.inputs = _with_unknown_ranks(self.inputs, header.inputs)
            self.outputs = _with_unknown_ranks(self.outputs, header.outputs)
        self._sequences = _sequence_dtypes(self.native.get_outputs()) if flatten_sequences and not self.outputs else {}
        if not (self.outputs or self._sequences):
            raise _uncarried("output", self.native.get_outputs())
        self._bfloat16_inputs = [spec.name for spec in self.inputs if element_dtype(spec) == BFLOAT16]
        self._gives_bfloat16 = any(spec.dtype == BFLOAT16 for spec in self.outputs)
        self._run_options = ort.RunOptions()
        self._run_options.log_severity_level = _FATAL_ONLY

    def run(self, inputs: Tensors) -> dict[str, Array]:
        """Raises InvalidInputError when the model rejects the values or their sizes."""
        names = [spec.name for spec in self.outputs] or list(self._sequences)
        try:
            values = self._run(names, inputs)
        except Exception as error:  # The runtime's exceptions share no other base.
            text = _plain(error)
            if _NO_MEMORY.search(text):
                raise OutOfMemoryError(f"the model ran out of memory: {text}") from error
            raise rejection(text, self.inputs, inputs) from error
        if self._sequences:
            return _flattened(dict(zip(names, values)), self._sequences)
        return {name: _as_array(value) for name, value in zip(names, values)}

    def _run(self, names: list[str], inputs: Tensors) -> Any:
        feeds: dict[str, Any] = dict(inputs)
        # The runtime's values do not own their memory, so these arrays must outlive the run.
        bits = {name: pack(inputs[name]).view(np.uint16) for name in self._bfloat16_inputs if name in inputs}
        for name, array in bits.items():
            feeds[name] = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, _ONNX_BFLOAT16)
        if not self._gives_bfloat16:
            return self.native.run(names, feeds, self._run_options)
        others = {name: np.asarray(array, order="C") for name, array in inputs.items() if name not in bits}
        feeds.update({name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in others.items()})
        return list(map(_copy_of, self.native.run_with_ort_values(names, feeds, self._run_options)))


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


def _parsed(node: ort.NodeArg) -> tuple[Optional[str], str]:
    """What wraps the value's tensors ("optional", "seq" or ""), and their dtype. None if no array can hold them."""
    if match := _TENSOR.fullmatch(node.type):
        dtype = _DTYPES.get(match[2], match[2])
        if dtype == STRING or dtype in NUMERIC_DTYPES or (dtype == BFLOAT16 and _HAS_BFLOAT16):
            return match[1] or "", dtype
    return None, ""


def _input_spec(node: ort.NodeArg) -> TensorSpec:
    wrapper, dtype = _parsed(node)
    if wrapper not in ("", "optional"):
        raise _uncarried("input", [node])
    return TensorSpec(node.name, f"optional<{dtype}>" if wrapper else dtype, tuple(node.shape))


def _output_specs(nodes: Sequence[ort.NodeArg], inputs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    """The runtime returns bfloat16 only from a call that takes no strings and returns no ZipMap."""
    takes_text = any(element_dtype(spec) == STRING for spec in inputs)
    gives_bfloat16 = not (takes_text or any(_CLASS_SCORES.fullmatch(node.type) for node in nodes))
    specs = []
    for node in nodes:
        wrapper, dtype = _parsed(node)
        if _CLASS_SCORES.fullmatch(node.type):
            specs.append(TensorSpec(node.name, "float32", (None, None)))
        elif wrapper == "" and (dtype != BFLOAT16 or gives_bfloat16):
            specs.append(TensorSpec(node.name, dtype, tuple(node.shape)))
    return tuple(specs)


def _sequence_dtypes(nodes: Sequence[ort.NodeArg]) -> dict[str, str]:
    parsed = {node.name: _parsed(node) for node in nodes}
    return {name: dtype for name, (wrapper, dtype) in parsed.items() if wrapper == "seq" and dtype != BFLOAT16}


def _uncarried(side: str, nodes: Sequence[ort.NodeArg]) -> UnsupportedModelError:
    named = " and ".join(f"{side} {node.name!r} is a {node.type}" for node in nodes) or f"the model has no {side}"
    return UnsupportedModelError(
        f"{named}, which Edgehaul cannot carry",
        hint=f"Export the model with {side}s that are tensors of booleans, integers, floats or strings."
        + " A tensor of bfloat16 needs a newer ONNX Runtime." * (BFLOAT16 in named and not _HAS_BFLOAT16),
    )


def _with_unknown_ranks(specs: Sequence[TensorSpec], declared: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    unranked = {spec.name for spec in declared if spec.shape is None}
    return tuple(replace(spec, shape=None) if spec.name in unranked and not spec.shape else spec for spec in specs)


def _as_array(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value
    rows = [[scores[label] for label in sorted(scores)] for scores in value]
    return np.array(rows, np.float32) if rows else np.empty((0, 0), np.float32)


def _copy_of(value: ort.OrtValue) -> Array:
    if value.data_type() != "tensor(bfloat16)":
        return np.array(value.numpy())
    packed = np.empty(value.shape(), PACKED)
    if packed.size:
        ctypes.memmove(packed.ctypes.data, value.data_ptr(), packed.nbytes)
    return unpack(packed)


def _flattened(sequences: dict[str, list[Array]], dtypes: dict[str, str]) -> dict[str, Array]:
    arrays = {}
    for name, items in sequences.items():
        empty = np.empty(0, object if dtypes[name] == STRING else dtypes[name])
        arrays[name] = np.concatenate([empty, *(item.reshape(-1) for item in items)])
        arrays[f"{name} (shapes)"] = np.array([size for item in items for size in (item.ndim, *item.shape)], np.int64)
    return arrays
