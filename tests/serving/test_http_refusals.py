"""What the HTTP port refuses, and that it goes on serving afterwards."""

import gzip
import json
import re
import threading
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as numpy_strategies
from playwright.sync_api import sync_playwright

from edgehaul_core.errors import InvalidInputError
from edgehaul_core.http_server import connection as connections
from edgehaul_core.http_server import server as servers
from edgehaul_core.http_server.messages import Response
from edgehaul_core.wire.rest.json_tensors import from_json
from support import http_calls, tools
from support.board import wait_until
from support.http_calls import INFER, JSON_LENGTH, binary_request, call, request_for
from support.models import X

BODY, BINARY = binary_request(X)
POST = f"POST {INFER} HTTP/1.1\r\n".encode()
TENSOR = request_for()["inputs"][0]
BAD_BODIES = [
    (b"", {}, 400, "not JSON"),
    (b"[" * 100_000, {}, 400, "not JSON"),
    (b"[]", {}, 400, "not a JSON object"),
    (BODY, {}, 400, JSON_LENGTH),
    (BODY[:-1], BINARY, 400, "declares 16 bytes, and the body has 15"),
    (BODY + b"\0", BINARY, 400, "1 bytes that belong to no tensor"),
    (BODY, {JSON_LENGTH: 10_000}, 400, "the body has only"),
    (BODY, {JSON_LENGTH: -1}, 400, "not a number of bytes"),
    (b"12345", {JSON_LENGTH: 0}, 400, "5 bytes do not make"),
    ({}, {}, 400, "`inputs` as a list"),
    ({"inputs": []}, {}, 400, "takes x"),
    ({"inputs": [7]}, {}, 400, "must be an object"),
    ({"inputs": [TENSOR, TENSOR]}, {}, 400, "given twice"),
    (request_for(datatype="float"), {}, 400, "unknown datatype 'float'.*FP32"),
    (request_for(shape=[1.0, 4]), {}, 400, "whole numbers"),
    (request_for(shape=[-1, 4]), {}, 400, "none negative"),
    (request_for(shape=[2**70, 0], data=[]), {}, 400, "tensor 'x'"),
    (request_for(parameters={"binary_data_size": 16}), {}, 400, "either"),
    (request_for(parameters={"shared_memory_region": "r"}), {}, 400, "not offered over HTTP"),
    (request_for() | {"outputs": [{"name": "z"}]}, {}, 400, "no output named 'z'"),
    (request_for() | {"outputs": [{"name": "y", "parameters": {"classification": -1}}]}, {}, 400, "classes"),
    (b"plain", {"Content-Encoding": "gzip"}, 400, "cannot be decompressed"),
    (gzip.compress(b"{}")[:-3], {"Content-Encoding": "gzip"}, 400, "ends early"),
    (b"{}", {"Content-Encoding": "br"}, 415, "gzip or deflate"),
]
BAD_STREAMS = [
    (b"\x16\x03\x01\x02\x00", 400, "plain text"),
    (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "not gRPC"),
    (b"GET\r\n\r\n", 400, "first line"),
    (b"GET /v2/models/net/infer HTTP/1.1\r\n\r\n", 405, "takes POST"),
    (b"POST /v2/repository/models/net/unload HTTP/1.1\r\n\r\n", 404, "no path"),
    (b"GET /v2/models/..%2F%00%ff HTTP/1.1\r\n\r\n", 404, "no model"),
    (POST + b"Padding: " + b"x" * 20_000, 431, "headers pass"),
    (POST + b"Content-Length : 2\r\n\r\n{}", 400, "NAME: VALUE"),
    (POST + b"Content-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400, "not a number"),
    (POST + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n{}", 400, "either"),
    (POST + b"Transfer-Encoding: chunked\r\n\r\n-1\r\n", 400, "chunk"),
    (POST + b"Transfer-Encoding: chunked\r\n\r\nffffffffff\r\n", 413, "limit"),
    (POST + b"Content-Length: 200000000\r\nExpect: 100-continue\r\n\r\n", 413, "binary form"),
    (POST + b"Content-Length: 9000000000\r\n" + f"{JSON_LENGTH}: 9\r\n\r\n".encode(), 413, "limit"),
]


def test_malformed_and_oversized_requests_are_told_why(web, old):
    web.push(old)
    bomb = gzip.compress(bytes(2**27 + 1), 1), {"Content-Encoding": "gzip"}, 413, "limit"
    whole = bytes(2**27 + 1), {}, 413, "limit"
    results = [(call(web.address, INFER, body, headers), *rest) for body, headers, *rest in (*BAD_BODIES, bomb, whole)]
    results += [(http_calls.send(web.address, stream), *rest) for stream, *rest in BAD_STREAMS]
    for (status, response), expected, words in results:
        assert status == expected and re.search(words, response["error"]), (words, status, response)
    assert call(web.address, INFER, request_for())[0] == 200
    assert web.model().restarts == 0 and "unexpected" not in web.log_text()


def test_a_body_that_the_device_has_no_memory_for_is_refused_before_it_is_sent(web, old):
    web.push(old)
    web.inject("agent", "from edgehaul_agent.sensors import memory; memory.available_bytes = lambda: 2**28")
    web.kill_agent()
    web.models()
    status, response = http_calls.send(web.address, POST + b"Content-Length: 100000000\r\n\r\n")
    assert status == 413 and "available" in response["error"]


@pytest.mark.parametrize(
    ("dtype", "shape", "data"),
    [
        ("uint8", [1], [256]),
        ("uint8", [1], [-1]),
        ("int32", [1], [1.5]),
        ("int64", [1], [float("nan")]),
        ("int64", [1], [True]),
        ("bool", [1], [2]),
        ("float32", [1], ["1"]),
        ("float32", [1], [None]),
        ("float32", [1], [1e39]),
        ("float64", [1], [10**400]),
        ("str", [1], [1]),
        ("str", [1], ["\ud800"]),
        ("float32", [2, 2], [[1, 2, 3], [4]]),
        ("float32", [3], [1, [2], 3]),
        ("float32", [3, 2], [[1, 2, 3], [4, 5, 6]]),
        ("float32", [4], [1, 2, 3]),
    ],
)
def test_json_values_are_never_changed_to_fit(dtype, shape, data):
    with pytest.raises(InvalidInputError, match="tensor 'x'"):
        from_json("x", dtype, shape, data)


@given(
    numpy_strategies.arrays(
        numpy_strategies.integer_dtypes(endianness="=")
        | numpy_strategies.floating_dtypes(endianness="=", sizes=(16, 32, 64)),
        numpy_strategies.array_shapes(min_dims=0, min_side=0),
    )
)
def test_json_values_survive_flat_and_nested(array):
    for data in (array.tolist(), array.ravel().tolist()):
        np.testing.assert_array_equal(
            from_json("x", array.dtype.name, array.shape, json.loads(json.dumps(data))), array, strict=True
        )


def test_a_web_page_cannot_call_the_port(web, old):
    web.push(old)

    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(HTTPStatus.OK)

    port = web.address.split(":")[1]
    with HTTPServer(("127.0.0.1", 0), Page) as site, sync_playwright() as playwright:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        # The rule plays an attacker's name server, which has pointed the page's own name at loopback.
        arguments = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP rebound.test 127.0.0.1"]
        page = playwright.chromium.launch(executable_path=tools.program("chromium"), args=arguments).new_page()
        page.goto(f"http://127.0.0.1:{site.server_port}/")
        post = "([url, body]) => fetch(url, {method: 'POST', body, mode: 'no-cors'}).then(() => 0, () => 0)"
        page.evaluate(post, [f"http://{web.address}{INFER}", json.dumps(request_for())])
        assert page.goto(f"http://rebound.test:{port}/v2/models/net").status == 403
        page.evaluate(post, [INFER, json.dumps(request_for())])
        assert page.goto(f"http://localhost:{port}/v2/models/net").status == 200
        site.shutdown()
    assert call(web.address, "/v2", headers={"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert call(web.address, INFER, request_for(), {"Host": f"[::1]:{port}"})[0] == 200
    assert web.model().traffic.requests == 1


@pytest.fixture
def echo():
    """A server for four connections, in this process, that returns each body."""

    def respond(request):
        return Response(HTTPStatus.OK, [request.body(2**30, lambda size: None) or b"{}"])

    with closing(servers.HttpServer("127.0.0.1:0", respond, 4)) as server:
        server.address = f"127.0.0.1:{server.server_address[1]}"
        yield server


@pytest.mark.parametrize("start", [b"POST / HT", b"POST / HTTP/1.1\r\nContent-Length: 100000\r\n\r\n"])
@pytest.mark.parametrize("trickles", [False, True])
def test_a_request_that_stalls_or_trickles_is_timed_out(echo, monkeypatch, start, trickles):
    monkeypatch.setattr(connections, "PATIENCE_S", 0.3)
    done = threading.Event()

    def trickle(connection):
        with suppress(OSError):
            while trickles and not done.wait(0.05):
                connection.sendall(b"T")

    with http_calls.connect(echo.address) as connection:
        connection.sendall(start)
        threading.Thread(target=trickle, args=(connection,)).start()
        status, response = http_calls.response_on(connection)
        done.set()
    assert status == 408 and "paused" in response["error"]


def test_a_client_that_does_not_read_loses_its_connection_and_an_idle_one_keeps_it(echo, monkeypatch):
    monkeypatch.setattr(connections, "PATIENCE_S", 1)
    with http_calls.connect(echo.address) as idle, http_calls.connect(echo.address) as deaf:
        deaf.sendall(b"POST / HTTP/1.1\r\nContent-Length: 50000000\r\n\r\n" + bytes(50_000_000))
        wait_until(lambda: len(echo._connections) == 1)
        idle.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert http_calls.response_on(idle) == (200, {})


def test_idle_and_slow_clients_do_not_keep_another_out(echo):
    with ExitStack() as others:
        for start in (b"", b"GET", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n") * 4:
            others.enter_context(http_calls.connect(echo.address)).sendall(start)
        assert call(echo.address, "/") == (200, {})
        assert len(echo._connections) <= 4


def test_the_bodies_in_memory_are_bounded(echo, monkeypatch):
    monkeypatch.setattr(servers, "MAX_BODIES_BYTES", 2**20)
    large = json.dumps({"a": "x" * 2**20})
    with http_calls.connect(echo.address) as first:
        first.sendall(b"POST / HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n" + bytes(2**20))
        wait_until(lambda: [each.held_bytes for each in echo._connections.copy().values()] == [2**20])
        assert call(echo.address, "/", large)[0] == 429
        assert call(echo.address, "/", "{}")[0] == 200
    wait_until(lambda: call(echo.address, "/", large)[0] == 200)
