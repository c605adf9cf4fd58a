"""Arrays and descriptors in the Open Inference Protocol's terms."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeVar, Union

import numpy as np

from edgehaul_core.errors import InvalidInputError
from edgehaul_core.inference import InferRequest, InferResult
from edgehaul_core.tensor_bytes import MAX_RANK, Raw, from_raw, raw_view, to_raw
from edgehaul_core.tensors import STRING, Array, Tensors, TensorSpec, dtype_name
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire import raw_fields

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
_Carrier = Union[pb.ModelInferRequest, pb.ModelInferResponse]
M = TypeVar("M", pb.ModelInferRequest, pb.ModelInferResponse)
_RAW_FIELDS: dict[type[_Carrier], int] = {
    pb.ModelInferRequest: pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER,
    pb.ModelInferResponse: pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER,
}


def datatype_of(dtype: str) -> str:
    return _TYPES[dtype][0] if dtype in _TYPES else "INVALID"


def config_type_of(dtype: str) -> str:
    return "TYPE_STRING" if dtype == STRING else f"TYPE_{datatype_of(dtype)}"


def dims_of(spec: TensorSpec) -> list[int]:
    """The protocol cannot say "unknown rank"; one free dimension is the custom."""
    shape = (None,) if spec.buffer_shape is None else spec.buffer_shape
    return [size if isinstance(size, int) else -1 for size in shape]


def dtype_of(name: str, datatype: str) -> str:
    if (dtype := _DTYPES.get(datatype.upper())) is None:
        hint = f"The datatypes are {', '.join(_DTYPES)}."
        raise InvalidInputError(f"tensor {name!r} has the unknown datatype {datatype!r:.40}", hint=hint)
    return dtype


def require_once(name: str, earlier: Container[str]) -> str:
    if name in earlier:
        raise InvalidInputError(f"tensor {name!r} is given twice")
    return name


def require_class_count(name: str, count: object) -> int:
    if type(count) is not int or not 0 <= count < 2**63:
        raise InvalidInputError(f"the classification of output {name!r} is {count!r:.40}, and not a number of classes")
    return count


def parameter_value(parameter: pb.InferParameter) -> object:
    return getattr(parameter, parameter.WhichOneof("parameter_choice") or "string_param")


def serialize(message: _Carrier, entries: Iterable[Raw]) -> bytes:
    """Serialize a request or a response, with `entries` as its raw contents. Their data is copied only once."""
    return raw_fields.append(message.SerializeToString(), _RAW_FIELDS[type(message)], entries)


def parse(kind: type[M], data: bytes) -> tuple[M, list[memoryview]]:
    """The inverse of `serialize`. The entries are views of `data`. Raises DecodeError."""
    rest, entries = raw_fields.split(data, _RAW_FIELDS[kind])
    return kind.FromString(rest), entries


def encode_tensors(tensors: Tensors, described: Any) -> list[Raw]:
    """Append to a message's repeated field of tensors, and return their raw contents."""
    for name, array in tensors.items():
        if (dtype := dtype_name(array)) not in _TYPES:
            raise InvalidInputError(f"tensor {name!r} is {dtype}, which the protocol cannot carry")
        described.add(name=name, datatype=_TYPES[dtype][0], shape=array.shape)
    return list(map(raw_view, tensors.values()))


def decode_tensors(
    described: Sequence[pb.InferTensor], raw: Sequence[Raw], shared: Mapping[str, Raw] = MappingProxyType({})
) -> dict[str, Array]:
    """`shared` has the data of the tensors that came in shared memory, and so have no entry in `raw`."""
    if raw and (len(raw) + len(shared) != len(described) or any(tensor.HasField("contents") for tensor in described)):
        raise InvalidInputError(
            f"the message has {len(described) - len(shared)} tensors and {len(raw)} raw entries",
            hint="Send either one raw entry for each tensor, or typed contents alone.",
        )
    arrays: dict[str, Array] = {}
    entries = iter(raw)
    for tensor in described:
        name = require_once(tensor.name, arrays)
        dtype = dtype_of(name, tensor.datatype)
        data = shared[name] if name in shared else next(entries) if raw else _typed_as_raw(tensor, dtype)
        arrays[name] = from_raw(name, dtype, tensor.shape[: MAX_RANK + 1], data)
    return arrays


def encode_request(request: InferRequest) -> bytes:
    message = pb.ModelInferRequest(model_name=request.model, model_version=request.version)
    for name, classes in request.outputs.items():
        message.outputs.add(name=name, parameters={"classification": {"int64_param": classes}} if classes else {})
    return serialize(message, encode_tensors(request.inputs, message.inputs))


def decode_result(data: bytes) -> InferResult:
    """The outputs are read-only views of `data`."""
    message, raw = parse(pb.ModelInferResponse, data)
    simulated, note = message.parameters["simulated"].bool_param, message.parameters["note"].string_param
    return InferResult(decode_tensors(message.outputs, raw), int(message.model_version), simulated, note)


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
