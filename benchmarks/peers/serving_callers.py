"""The ways in which a Python application calls a server. Each goes from the caller's array to an array of its own."""

from __future__ import annotations

import http.client
import json
import secrets
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np
import tritonclient.grpc
import tritonclient.http

import edgehaul_client
from peers.serving_peers import Model, Server

Call = Callable[[np.ndarray], np.ndarray]


@contextmanager
def direct(server: Server, model: Model) -> Iterator[Call]:
    with edgehaul_client.connect(server.socket) as agent:
        yield lambda x: agent.run(model.name, {"x": x})["y"]


@contextmanager
def triton_grpc(server: Server, model: Model) -> Iterator[Call]:
    with tritonclient.grpc.InferenceServerClient(server.address) as client:
        yield _by_tritonclient(client, tritonclient.grpc, model)


@contextmanager
def triton_http(server: Server, model: Model) -> Iterator[Call]:
    with tritonclient.http.InferenceServerClient(server.http_address) as client:
        yield _by_tritonclient(client, tritonclient.http, model)


@contextmanager
def plain_http(server: Server, model: Model) -> Iterator[Call]:
    """Binary tensors from the standard library's client, which takes much less time than tritonclient's."""
    with closing(http.client.HTTPConnection(server.http_address)) as connection:

        def call(x: np.ndarray) -> np.ndarray:
            tensor = {"name": "x", "shape": x.shape, "datatype": "FP32", "parameters": {"binary_data_size": x.nbytes}}
            response, data = _post(
                connection, model, {"inputs": [tensor], "parameters": {"binary_data_output": True}}, x
            )
            return np.frombuffer(data, np.float32).reshape(response["outputs"][0]["shape"])

        yield call


@contextmanager
def grpc_shared_memory(server: Server, model: Model) -> Iterator[Call]:
    with (
        tritonclient.grpc.InferenceServerClient(server.socket or server.address) as client,
        _regions(client, model) as (places, through),
    ):
        x, y = tritonclient.grpc.InferInput("x", model.input_shape, "FP32"), tritonclient.grpc.InferRequestedOutput("y")
        for tensor, place in zip((x, y), places, strict=True):
            tensor.set_shared_memory(*place)
        yield through(lambda: client.infer(model.name, [x], outputs=[y]))


@contextmanager
def http_shared_memory(server: Server, model: Model) -> Iterator[Call]:
    with (
        tritonclient.grpc.InferenceServerClient(server.address) as client,
        _regions(client, model) as (places, through),
        closing(http.client.HTTPConnection(server.http_address)) as connection,
    ):
        x, y = ({"shared_memory_region": name, "shared_memory_byte_size": size} for name, size in places)
        request = {
            "inputs": [{"name": "x", "shape": model.input_shape, "datatype": "FP32", "parameters": x}],
            "outputs": [{"name": "y", "parameters": y}],
        }
        yield through(lambda: _post(connection, model, request, None))


def _by_tritonclient(client, module, model: Model) -> Call:
    def call(x: np.ndarray) -> np.ndarray:
        tensor = module.InferInput("x", list(x.shape), "FP32")
        tensor.set_data_from_numpy(x)
        return client.infer(model.name, [tensor]).as_numpy("y")

    return call


def _post(connection: http.client.HTTPConnection, model: Model, request: dict, x: np.ndarray | None):
    header = json.dumps(request).encode()
    body = header if x is None else b"".join([header, x.data])
    connection.request("POST", f"/v2/models/{model.name}/infer", body, {"Inference-Header-Content-Length": len(header)})
    response = connection.getresponse()
    content = response.read()
    length = int(response.headers.get("Inference-Header-Content-Length", len(content)))
    return json.loads(content[:length]), content[length:]


@contextmanager
def _regions(client, model: Model):
    """Yields the name and size of the input's and the output's region, and a maker of calls that go through them."""
    # In the old tritonclient that `make test-oldest` gets, this module needs pkg_resources.
    from tritonclient.utils import shared_memory

    shapes = model.input_shape, model.output_shape
    places = [(f"edgehaul-bench-{secrets.token_hex(6)}", 4 * int(np.prod(shape))) for shape in shapes]
    handles = [shared_memory.create_shared_memory_region(name, f"/{name}", size) for name, size in places]
    views = [shared_memory.get_contents_as_numpy(each, np.float32, s) for each, s in zip(handles, shapes, strict=True)]

    def through(infer: Callable[[], object]) -> Call:
        def call(x: np.ndarray) -> np.ndarray:
            views[0][...] = x
            infer()
            return views[1].copy()

        return call

    try:
        for name, size in places:
            client.register_system_shared_memory(name, f"/{name}", size)
        yield places, through
    finally:
        views.clear()
        client.unregister_system_shared_memory()
        for handle in handles:
            shared_memory.destroy_shared_memory_region(handle)
