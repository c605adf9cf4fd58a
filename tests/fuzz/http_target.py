"""An HTTP request under fuzzing, from its first byte to its response. The model returns its inputs."""

import gzip
import io
import json

from edgehaul_agent.serving.outputs import requested_outputs
from edgehaul_core.errors import UsageError
from edgehaul_core.http_server.messages import HttpError, Request
from edgehaul_core.inference import InferResult
from edgehaul_core.wire import inference_pb2 as pb
from edgehaul_core.wire.rest.routes import InferenceService, Routes
from support.http_calls import INFER, JSON_LENGTH, binary_request, request_for
from support.models import X


class Peer(io.BytesIO):
    is_on_loopback = True
    read_into = io.BytesIO.readinto
    send = handling = is_present = lambda *_: True


def _call(method, request):
    inputs = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]} if method == "ModelMetadata" else {}
    return getattr(pb, f"{method}Response")(**inputs)


def _infer(request, keep_going):
    return InferResult(requested_outputs(request.inputs, request.outputs, ()), 1, False, "")


def _require_memory(size_bytes, copies=1):
    if size_bytes > 2**22:
        raise UsageError("the fuzzer has little memory")


ROUTES = Routes(InferenceService(_call, _infer, lambda *names: repr(names).encode(), _require_memory))


def respond(content, folder):
    try:
        ROUTES.respond(Request(Peer(content)))
    except HttpError as error:
        assert error.response.status != 500, error
        raise UsageError(str(error)) from error


def seeds(folder):
    def post(body, headers):
        lines = (f"{name}: {value}\r\n" for name, value in {"Content-Length": len(body), **headers}.items())
        return f"POST {INFER} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body

    outputs = [{"name": "x", "parameters": {"classification": 2, "binary_data": True}}]
    text = json.dumps(request_for() | {"id": "a", "outputs": outputs}).encode()
    strings = json.dumps(request_for(datatype="BYTES", data=list("abcd"))).encode()
    return [
        post(text, {}),
        post(strings, {}),
        post(*binary_request(X)),
        post(X.tobytes(), {JSON_LENGTH: 0}),
        post(gzip.compress(text, mtime=0), {"Content-Encoding": "gzip"}),
        b"POST /v2/repository/index HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
        b"GET /v2/models/net/versions/1/config HTTP/1.1\r\nHost: [::1]:80\r\n\r\n",
    ]
