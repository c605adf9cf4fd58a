"""Arrays and descriptors in the Open Inference Protocol's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgehaul_core.errors import InvalidInputError
from edgehaul_core.tensor_bytes import MAX_RANK, from_raw, to_raw
from edgehaul_core.tensors import STRING, Array, Tensors, TensorSpec, dtype_name
from edgehaul_core.wire import inference_pb2 as pb

# NumPy's name: the protocol's name, and the field that holds typed contents.
_TYPES = {
    "bool": ("BOOL", "bool_contents"),
    "uint8": ("UINT8", "uint_contents"),
    "uint16": ("UINT16", "uint_contents"),
    "uint32": ("UINT32", "uint_contents"),
    "uint64": ("UINT64", "uint64_contents"),
    "int8": ("INT8", "int_contents"),
    "int16": ("INT16", "int_contents"),
    "int32": ("INT32", "int_contents"),
    "int64": ("INT64", "int64_contents"),
    "float16": ("FP16", ""),
    "float32": ("FP32", "fp32_contents"),
    "float64": ("FP64", "fp64_contents"),
    "bfloat16": ("BF16", ""),
    STRING: ("BYTES", "bytes_contents"),
}
_DTYPES = {datatype: dtype for dtype, (datatype, _) in _TYPES.items()}


def datatype_of(dtype: str) -> str:
    return _TYPES[dtype][0] if dtype in _TYPES else "INVALID"


def config_type_of(dtype: str) -> str:
    return "TYPE_STRING" if dtype == STRING else f"TYPE_{datatype_of(dtype)}"


def dims_of(spec: TensorSpec) -> list[int]:
    """The protocol cannot say "unknown rank"; one free dimension is the custom."""
    shape = (None,) if spec.buffer_shape is None else spec.buffer_shape
    return [size if isinstance(size, int) else -1 for size in shape]


def encode_tensors(tensors: Tensors, described: Any, raw: Any) -> None:
    """Append to a message's repeated fields of tensors and of their raw contents."""
    for name, array in tensors.items():
        if (dtype := dtype_name(array)) not in _TYPES:
            raise InvalidInputError(f"tensor {name!r} is {dtype}, which the protocol cannot carry")
        described.add(name=name, datatype=datatype_of(dtype), shape=array.shape)
        raw.append(to_raw(array))


def decode_tensors(described: Sequence[pb.InferTensor], raw: Sequence[bytes]) -> dict[str, Array]:
    if raw and (len(raw) != len(described) or any(tensor.HasField("contents") for tensor in described)):
        raise InvalidInputError(
            f"the message has {len(described)} tensors and {len(raw)} raw entries",
            hint="Send either one raw entry for each tensor, or typed contents alone.",
        )
    arrays: dict[str, Array] = {}
    for position, tensor in enumerate(described):
        if tensor.name in arrays:
            raise InvalidInputError(f"tensor {tensor.name!r} is given twice")
        if tensor.datatype not in _DTYPES:
            raise InvalidInputError(f"tensor {tensor.name!r} has the unknown datatype {tensor.datatype!r}")
        dtype = _DTYPES[tensor.datatype]
        data = raw[position] if raw else _typed_as_raw(tensor, dtype)
        arrays[tensor.name] = from_raw(tensor.name, dtype, tensor.shape[: MAX_RANK + 1], data)
    return arrays


def _typed_as_raw(tensor: pb.InferTensor, dtype: str) -> bytes:
    field = _TYPES[dtype][1]
    if not field:
        raise InvalidInputError(f"tensor {tensor.name!r} is {tensor.datatype}, which travels only in raw form")
    values = getattr(tensor.contents, field)
    count = math.prod(tensor.shape[:MAX_RANK])
    if len(values) != count:
        raise InvalidInputError(f"tensor {tensor.name!r} needs {count} values in {field}, and has {len(values)}")
    if values and np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        if min(values) < limits.min or max(values) > limits.max:
            raise InvalidInputError(f"tensor {tensor.name!r} holds values that do not fit {tensor.datatype}")
    # A list of Python's numbers would take many times the memory of the message.
    return to_raw(np.array(list(values), object) if dtype == STRING else np.fromiter(values, dtype, count))
