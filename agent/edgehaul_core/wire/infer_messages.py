"""Inference requests and responses as gRPC's bytes.

A message is a *head*, which protobuf handles, and the tensors' raw contents, which it would copy twice and so does not
see. A caller usually repeats the same head, so the heads' translations are cached.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Optional

import numpy as np
from google.protobuf.message import DecodeError

from edgehaul_core.bfloat16 import unpack
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.inference import InferRequest, InferResult
from edgehaul_core.tensor_bytes import MAX_RANK, Raw, from_raw, raw_view, to_raw
from edgehaul_core.tensors import STRING, Array, dtype_name
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire import raw_fields
from edgehaul_core.wire.inference import contents_field_of, datatype_of, dtype_of, require_class_count, require_once

_RAW_INPUTS = pb.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER
_RAW_OUTPUTS = pb.ModelInferResponse.RAW_OUTPUT_CONTENTS_FIELD_NUMBER
_REGION, _OFFSET, _BYTE_SIZE = (f"shared_memory_{key}" for key in ("region", "offset", "byte_size"))
_CACHED_HEADS, _MAX_CACHED_BYTES = 32, 2048


class SharedPlace(NamedTuple):
    """Where a tensor lies in a region of shared memory."""

    region: str
    offset: int
    size_bytes: int


class TensorHead(NamedTuple):
    """`contents` is the raw form of typed contents, if the tensor has them."""

    dtype: str
    shape: tuple[int, ...]
    contents: Optional[bytes]


class RequestHead(NamedTuple):
    """Requests share it, so nothing in it may be changed. `outputs` is as in InferRequest."""

    model: str
    version: str
    id: str
    inputs: Mapping[str, TensorHead]
    outputs: Mapping[str, int]
    shared_inputs: Mapping[str, SharedPlace]
    shared_outputs: Mapping[str, SharedPlace]


def encode_request(request: InferRequest) -> bytes:
    message = pb.ModelInferRequest(model_name=request.model, model_version=request.version)
    for name, array in request.inputs.items():
        _describe(message.inputs, name, dtype_name(array), array.shape)
    for name, classes in request.outputs.items():
        output = message.outputs.add(name=name)
        if classes:
            output.parameters["classification"].int64_param = classes
    return raw_fields.append(message.SerializeToString(), _RAW_INPUTS, map(raw_view, request.inputs.values()))


def split_request(message: bytes) -> tuple[RequestHead, list[memoryview]]:
    """Return the head, and views of the raw contents."""
    try:
        head, raw = raw_fields.split(message, _RAW_INPUTS)
        return (_cached_request_head if len(head) <= _MAX_CACHED_BYTES else _request_head)(head), raw
    except DecodeError as error:
        raise InvalidInputError(f"the request is not a well-formed ModelInferRequest: {error}") from error


def decode_tensors(heads: Mapping[str, TensorHead], raw: Sequence[Raw], shared: Mapping[str, Raw]) -> dict[str, Array]:
    """`shared` has the data of the tensors that came in shared memory, and so have no entry in `raw`."""
    if raw and (len(raw) + len(shared) != len(heads) or any(head.contents for head in heads.values())):
        raise InvalidInputError(
            f"the message has {len(heads) - len(shared)} tensors and {len(raw)} raw entries",
            hint="Send either one raw entry for each tensor, or typed contents alone.",
        )
    entries = iter(raw)
    return {
        name: from_raw(name, dtype, shape, shared[name] if name in shared else next(entries, contents or b""))
        for name, (dtype, shape, contents) in heads.items()
    }


def encode_response(request: RequestHead, result: InferResult, raw: Sequence[Raw]) -> bytes:
    shared = request.shared_outputs
    forms = tuple([(name, dtype_name(array), array.shape, shared.get(name)) for name, array in result.outputs.items()])
    head = _response_head(request.model, result.version, result.note if result.simulated else None, forms)
    if request.id:
        head = raw_fields.append(head, pb.ModelInferResponse.ID_FIELD_NUMBER, [request.id.encode()])
    return raw_fields.append(head, _RAW_OUTPUTS, raw)


def decode_response(data: bytes) -> InferResult:
    """The outputs are read-only views of `data`, except that bfloat16 becomes float32."""
    head, raw = raw_fields.split(data, _RAW_OUTPUTS)
    message = pb.ModelInferResponse.FromString(head)
    simulated, note = message.parameters["simulated"].bool_param, message.parameters["note"].string_param
    outputs = {name: unpack(array) for name, array in decode_tensors(_tensor_heads(message.outputs), raw, {}).items()}
    return InferResult(outputs, int(message.model_version), simulated, note)


def _request_head(data: bytes) -> RequestHead:
    message = pb.ModelInferRequest.FromString(data)
    outputs = {
        output.name: require_class_count(output.name, _parameter(output, "classification", 0))
        for output in message.outputs
    }
    shared_inputs, shared_outputs = (
        {tensor.name: _shared_place(tensor) for tensor in tensors if _REGION in tensor.parameters}
        for tensors in (message.inputs, message.outputs)
    )
    inputs = _tensor_heads(message.inputs)
    return RequestHead(
        message.model_name, message.model_version, message.id, inputs, outputs, shared_inputs, shared_outputs
    )


_cached_request_head = lru_cache(_CACHED_HEADS)(_request_head)


@lru_cache(_CACHED_HEADS)
def _response_head(model: str, version: int, note: Optional[str], forms: Sequence[Any]) -> bytes:
    message = pb.ModelInferResponse(model_name=model, model_version=str(version))
    if note is not None:
        message.parameters["simulated"].bool_param = True
        message.parameters["note"].string_param = note
    for name, dtype, shape, place in forms:
        parameters = _describe(message.outputs, name, dtype, shape).parameters
        if place:
            parameters[_REGION].string_param = place.region
            parameters[_OFFSET].int64_param, parameters[_BYTE_SIZE].int64_param = place.offset, place.size_bytes
    return message.SerializeToString()


def _describe(tensors: Any, name: str, dtype: str, shape: Sequence[int]) -> Any:
    if (datatype := datatype_of(dtype)) == "INVALID":
        raise InvalidInputError(f"tensor {name!r} is {dtype}, which the protocol cannot carry")
    return tensors.add(name=name, datatype=datatype, shape=shape)


def _tensor_heads(tensors: Sequence[pb.InferTensor]) -> dict[str, TensorHead]:
    heads: dict[str, TensorHead] = {}
    for tensor in tensors:
        dtype = dtype_of(require_once(tensor.name, heads), tensor.datatype)
        contents = (
            _typed_as_raw(tensor, dtype) if tensor.HasField("contents") and tensor.contents.ListFields() else None
        )
        heads[tensor.name] = TensorHead(dtype, tuple(tensor.shape[: MAX_RANK + 1]), contents)
    return heads


def _shared_place(tensor: Any) -> SharedPlace:
    offset, size_bytes = _parameter(tensor, _OFFSET, 0), _parameter(tensor, _BYTE_SIZE, None)
    if not (type(offset) is type(size_bytes) is int and min(offset, size_bytes) >= 0):
        raise InvalidInputError(f"tensor {tensor.name!r} needs {_BYTE_SIZE} and {_OFFSET} as numbers of bytes")
    return SharedPlace(tensor.parameters[_REGION].string_param, offset, size_bytes)


def _parameter(tensor: Any, key: str, default: Optional[int]) -> Any:
    if key not in tensor.parameters:
        return default
    return getattr(tensor.parameters[key], tensor.parameters[key].WhichOneof("parameter_choice") or "string_param")


def _typed_as_raw(tensor: pb.InferTensor, dtype: str) -> bytes:
    field = contents_field_of(dtype)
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
