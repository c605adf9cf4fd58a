"""The bodies of an inference request and of its response: JSON, which binary tensors may follow."""

from __future__ import annotations

import json
import math
from http import HTTPStatus
from typing import Any, NamedTuple, Optional, TypeVar

from edgehaul_core.bfloat16 import unpack
from edgehaul_core.errors import InvalidInputError
from edgehaul_core.http_server.messages import JSON, Response
from edgehaul_core.inference import InferRequest, InferResult
from edgehaul_core.tensor_bytes import Raw, from_raw, raw_dtype, raw_view
from edgehaul_core.tensors import STRING, Array, dtype_name, format_shape
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.inference import datatype_of, dtype_of, require_class_count, require_once
from edgehaul_core.wire.rest.json_tensors import from_json

JSON_LENGTH = "Inference-Header-Content-Length"
MAX_JSON_VALUES = 16 * 2**20
"""In the outputs of one response. Each takes about 60 bytes while the response is written."""
BINARY_HINT = f"Send large tensors in binary form, after an {JSON_LENGTH} header."

T = TypeVar("T")
_KINDS = {str: "a string", list: "a list", dict: "an object", bool: "true or false", int: "a whole number"}
_encode = json.JSONEncoder(separators=(",", ":")).encode


class ResponseForm(NamedTuple):
    """`binary` says, by name, which outputs are wanted in binary form. `all_binary` holds for the others."""

    id: str
    all_binary: bool
    binary: dict[str, bool]


def parse_json(text: Raw) -> dict[str, Any]:
    try:
        document = json.loads(bytes(text))
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"the request is not JSON: {error}", hint=BINARY_HINT) from error
    if not isinstance(document, dict):
        raise InvalidInputError("the request is not a JSON object")
    return document


def parse_request(model: str, version: str, text: Raw, binary: memoryview) -> tuple[InferRequest, ResponseForm]:
    document, inputs, offset = parse_json(text), dict[str, Array](), 0
    for tensor in _objects(document, "inputs", None):
        name = require_once(value_of(tensor, "name", str), inputs)
        dtype, shape = dtype_of(name, value_of(tensor, "datatype", str)), value_of(tensor, "shape", list)
        if not all(type(size) is int for size in shape):
            raise InvalidInputError(f"the shape of tensor {name!r} is not a list of whole numbers")
        parameters = _parameters(tensor)
        if ("binary_data_size" in parameters) == ("data" in tensor):
            raise InvalidInputError(f"tensor {name!r} needs either `data` or the parameter `binary_data_size`")
        if "data" in tensor:
            inputs[name] = from_json(name, dtype, shape, tensor["data"])
            continue
        start, offset = offset, offset + value_of(parameters, "binary_data_size", int)
        if not start <= offset <= len(binary):
            message = f"tensor {name!r} declares {offset - start} bytes, and the body has {len(binary) - start} left"
            raise InvalidInputError(message, hint=f"{JSON_LENGTH} gives the length of the JSON before the tensors.")
        inputs[name] = from_raw(name, dtype, shape, binary[start:offset])
    if offset < len(binary):
        raise InvalidInputError(f"the body has {len(binary) - offset} bytes that belong to no tensor")
    all_binary = value_of(_parameters(document), "binary_data_output", bool, False)
    form, outputs = ResponseForm(value_of(document, "id", str, ""), all_binary, {}), dict[str, int]()
    for output in _objects(document, "outputs", []):
        name, parameters = require_once(value_of(output, "name", str), outputs), _parameters(output)
        outputs[name] = require_class_count(name, parameters.get("classification", 0))
        form.binary[name] = value_of(parameters, "binary_data", bool, all_binary)
    return InferRequest(model, version, inputs, outputs), form


def parse_raw_request(
    metadata: pb.ModelMetadataResponse, version: str, binary: memoryview
) -> tuple[InferRequest, ResponseForm]:
    """A body with no JSON holds the model's only input. Its length gives the size of one free dimension."""
    if len(metadata.inputs) != 1 or list(metadata.inputs[0].shape).count(-1) > 1:
        raise InvalidInputError(
            "a request with no JSON needs a model with one input, which has at most one free dimension",
            hint=f"Describe the tensors in JSON, and give its length as {JSON_LENGTH}.",
        )
    name, declared = metadata.inputs[0].name, list(metadata.inputs[0].shape)
    if (dtype := dtype_of(name, metadata.inputs[0].datatype)) == STRING:
        binary, free = memoryview(len(binary).to_bytes(4, "little") + binary), 1
    else:
        free = len(binary) // (abs(math.prod(declared)) * raw_dtype(dtype).itemsize or 1)
    array = from_raw(name, dtype, [free if size < 0 else size for size in declared], binary)
    return InferRequest(metadata.name, version, {name: array}, {}), ResponseForm("", True, {})


def response_of(model: str, result: InferResult, form: ResponseForm) -> Response:
    tensors, parts, values = [], list[Raw](), 0
    for name, array in result.outputs.items():
        tensor: dict[str, Any] = {"name": name, "datatype": datatype_of(dtype_name(array)), "shape": array.shape}
        if form.binary.get(name, form.all_binary):
            parts.append(raw_view(array))
            tensor["parameters"] = {"binary_data_size": len(parts[-1])}
        elif (values := values + array.size) > MAX_JSON_VALUES:
            raise InvalidInputError(
                f"output {name!r} is {format_shape(array.shape)}, and JSON outputs hold {MAX_JSON_VALUES} values",
                hint="Set the request's parameter `binary_data_output`.",
            )
        else:
            tensor["data"] = unpack(array).ravel().tolist()
        tensors.append(tensor)
    document: dict[str, Any] = {"model_name": model, "model_version": str(result.version), "outputs": tensors}
    if form.id:
        document["id"] = form.id
    if result.simulated:
        document["parameters"] = {"simulated": True, "note": result.note}
    if not parts:
        return json_response(document)
    text = _encode(document).encode()
    return Response(
        HTTPStatus.OK, [text, *parts], ("Content-Type: application/octet-stream", f"{JSON_LENGTH}: {len(text)}")
    )


def json_response(document: object) -> Response:
    return Response(HTTPStatus.OK, [_encode(document).encode()], (JSON,))


def value_of(holder: dict[str, Any], key: str, kind: type[T], default: Optional[T] = None) -> T:
    """Clients that are generated from a schema send null for what they leave out."""
    value = holder.get(key)
    if value is None and default is not None:
        return default
    if type(value) is not kind:
        raise InvalidInputError(f"the request needs `{key}` as {_KINDS[kind]}")
    return value


def _objects(document: dict[str, Any], key: str, default: Optional[list[Any]]) -> list[dict[str, Any]]:
    entries = value_of(document, key, list, default)
    if not all(type(entry) is dict for entry in entries):
        raise InvalidInputError(f"each entry of `{key}` must be an object")
    return entries


def _parameters(holder: dict[str, Any]) -> dict[str, Any]:
    parameters: dict[str, Any] = value_of(holder, "parameters", dict, {})
    if "shared_memory_region" in parameters:
        raise InvalidInputError("shared memory is not offered over HTTP", hint="Use gRPC on the agent's Unix socket.")
    return parameters
