"""The Open Inference Protocol over HTTP, through clients that know nothing of Edgehaul."""

import gzip
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from edgehaul_agent import control
from edgehaul_core.errors import ConflictError
from support import http_calls, tools
from support.board import DEPLOY, Board, deploy, wait_until
from support.http_calls import INFER, JSON_LENGTH, call, request_for
from support.models import X
from support.om_files import write_om
from support.prometheus import free_address
from support.serving import HOLD, Watched, marked

DOUBLED = [2, 4, 6, 8]


def tensor(array, binary=True):
    wrapped = triton.InferInput("x", list(array.shape), np_to_triton_dtype(array.dtype))
    return wrapped.set_data_from_numpy(array, binary)


@pytest.fixture(params=["port", "forward"])
def address(request, web, old):
    web.push(old)
    if request.param == "port":
        yield web.address
    else:
        with web.forward_http() as forwarded:
            yield forwarded


def test_tritonclient_reads_health_metadata_configuration_statistics_and_the_index(web, address, old):
    web.push(old, name="idle")
    web.unload("idle")
    with triton.InferenceServerClient(address) as client:
        assert client.is_server_live() and client.is_server_ready()
        asked = [("net",), ("net", "1"), ("net", "2"), ("idle",), ("absent",)]
        assert [client.is_model_ready(*model) for model in asked] == [True, True, False, False, False]
        extensions = client.get_server_metadata()["extensions"]
        assert "binary_tensor_data" in extensions and "system_shared_memory" not in extensions
        assert client.get_model_metadata("net")["inputs"] == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]
        config = client.get_model_config("net", "1")
        assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, 4]}]
        assert config["max_batch_size"] == 0
        index = client.get_model_repository_index()
        assert [(model["name"], model["state"]) for model in index] == [("idle", "UNAVAILABLE"), ("net", "READY")]

        answer = client.infer("net", [tensor(X)], request_id="r7", request_compression_algorithm="deflate")
        assert (answer.as_numpy("y").tolist(), answer.get_response()["id"]) == ([DOUBLED], "r7")
        best = client.infer("net", [tensor(X)], outputs=[triton.InferRequestedOutput("y", class_count=2)])
        assert best.as_numpy("y").tolist() == [[b"8.000000:3", b"6.000000:2"]]
        for name, array, refusal in (
            ("net", X.astype(np.float64), r"400.*takes x: float32 \[n, 4\]"),
            ("absent", X, "404.*no model named"),
            ("idle", X, "503.*unloaded"),
        ):
            with pytest.raises(InferenceServerException, match=refusal):
                client.infer(name, [tensor(array)])
        assert client.get_inference_statistics() == client.get_inference_statistics("net")
        (totals,) = client.get_inference_statistics("net", "1")["model_stats"]
    counts = {step: duration["count"] for step, duration in totals["inference_stats"].items()}
    # perf_analyzer reads each of these as a number, and aborts if one is missing.
    steps = dict.fromkeys(("success", "queue", "compute_input", "compute_infer", "compute_output"), 2)
    assert counts == {**steps, "fail": 1, "cache_hit": 0, "cache_miss": 0}
    assert web.model().traffic.requests == 3


def test_tensors_of_every_kind_go_there_and_back_in_both_forms(web, save):
    cases = {
        "float[n, 3]": [np.zeros((0, 3), np.float32), np.float32([[1e-45, 3.4e38, 0.1], [np.inf, np.nan, -0.0]])],
        "int64": [np.array(-(2**63))],
        "uint64[1]": [np.array([2**64 - 1], np.uint64)],
        "float16[2]": [np.float16([0.1, 65504])],
        "bool[2]": [np.array([True, False])],
        "string[n]": [np.array([b"ab", b"", "grüß\0".encode()], object)],
        "float[n]": [np.arange(5_000_000, dtype=np.float32)],
    }
    with triton.InferenceServerClient(web.address) as client:
        for declared, arrays in cases.items():
            web.push(save(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"), allow_breaking=True)
            for array in arrays:
                result = client.infer("model", [tensor(array)])
                assert result.get_output("y")["datatype"] == np_to_triton_dtype(array.dtype)
                # Older clients make every empty tensor a float64.
                np.testing.assert_array_equal(result.as_numpy("y").reshape(array.shape), array, strict=array.size > 0)
                data = [item.decode() for item in array] if array.dtype == object else array.tolist()
                given = {"name": "x", "datatype": np_to_triton_dtype(array.dtype), "shape": array.shape, "data": data}
                (output,) = call(web.address, "/v2/models/model/infer", {"inputs": [given]})[1]["outputs"]
                assert (output["datatype"], output["shape"]) == (given["datatype"], list(array.shape))
                np.testing.assert_array_equal(output["data"], np.ravel(data))


def test_a_request_gives_the_same_result_however_it_is_written_and_sent(web, old):
    web.push(old)
    text = json.dumps(request_for(), indent=2)
    for body, headers in (
        (request_for(data=[1, 2, 3, 4]), {}),
        (request_for(datatype="fp32") | {"id": None, "outputs": None, "parameters": {"unknown": 1}}, {}),
        (b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), {"Content-Type": "text/plain"}),
        (text.encode("utf-16"), {}),
        (gzip.compress(text.encode()), {"Content-Encoding": "GZIP"}),
        (iter([text[:9].encode(), text[9:].encode()]), {}),
    ):
        status, response = call(web.address, INFER, body, headers)
        assert (status, response["model_version"], response["outputs"][0]["data"]) == (200, "1", DOUBLED)
    with closing(HTTPConnection(web.address)) as connection:
        connection.request("POST", "/v2/models/net/versions/1/infer?a=b", X.tobytes() * 2, {JSON_LENGTH: 0})
        assert connection.getresponse().read().endswith((2 * X).tobytes() * 2)
        connection.request("HEAD", "/v2/health/ready")
        assert connection.getresponse().read() == b""
        assert http_calls.infer(connection, X)[2].tolist() == [DOUBLED]
    with http_calls.connect(web.address) as connection:
        head = f"POST {INFER} HTTP/1.1\nexpect: 100-continue\ncontent-length:{len(text)} \n\n"
        connection.sendall(head.encode())
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(f"{text}\r\nGET /v2/health/live HTTP/1.0\r\n\r\n".encode())
        assert connection.makefile("rb").read().count(b"HTTP/1.1 200 OK") == 2


def test_the_memory_of_a_large_request_is_given_back(web, old):
    web.push(old)
    before_bytes = web.agent.memory_info().rss
    with closing(HTTPConnection(web.address)) as connection:
        assert http_calls.infer(connection, np.ones((1_500_000, 4), np.float32))[0] == 200
        wait_until(lambda: web.agent.memory_info().rss < before_bytes + 10**7)


def test_a_simulated_answer_says_so(web, save, tmp_path):
    source = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    web.push(write_om(tmp_path / "net.om"), source=source, backend="ascend-sim")
    parameters = call(web.address, INFER, request_for())[1]["parameters"]
    assert parameters["simulated"] is True and "not executed" in parameters["note"]


def test_no_request_fails_during_pushes_and_rollbacks(web, old, new):
    web.push(old)
    done = threading.Event()

    def caller(seed):
        x, seen = X + seed, set()
        with closing(HTTPConnection(web.address)) as connection:
            while not done.is_set():
                status, document, y = http_calls.infer(connection, x)
                assert status == 200 and np.array_equal(y, x * (int(document["model_version"]) + 1)), document
                seen.add(document["model_version"])
        return seen

    with ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(caller, seed) for seed in range(3)]
        try:
            web.push(new)
            wait_until(lambda: web.model().traffic.requests > 30)
            web.rollback("net")
        finally:
            done.set()
        assert set().union(*(each.result() for each in callers)) == {"1", "2"}


def test_the_request_of_a_caller_that_has_left_is_not_computed(web, old, tmp_path):
    watched = Watched(web, tmp_path)
    web.push(old, concurrency=1)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(web.run, "net", marked(HOLD))
        watched.wait_for_runs(1)
        before = web.agent.num_threads()
        with closing(HTTPConnection(web.address)) as connection:
            connection.request("POST", INFER, json.dumps(request_for()))
            connection.sock.shutdown(1)
            assert b"stopped waiting" in connection.getresponse().read()
        wait_until(lambda: web.agent.num_threads() <= before)
        watched.release()
        held.result()
    assert call(web.address, INFER, request_for(X + 6))[0] == 200
    assert watched.runs == [[HOLD], [7]]


def test_the_port_follows_the_devices_file_and_outlasts_a_restart(web, old, home, monkeypatch):
    web.push(old)
    web.kill_agent()
    control.start(web.store)
    assert call(web.address, INFER, request_for())[0] == 200
    with Board(home, "other", monkeypatch, f'http_address = "{web.address}"') as other:
        assert "cannot listen on" in deploy("list", "--device", "other").stderr
        with pytest.raises(ConflictError, match="already in use"):
            other.renew_access()
    with Board(home, "web", monkeypatch, f'HTTP-Address = " {(moved := free_address())} "') as device:
        assert device.models() and call(moved, INFER, request_for())[0] == 200
    with Board(home, "web", monkeypatch) as device:
        assert device.models() and not device.agent.net_connections("tcp")


def test_an_agent_with_no_port_does_not_load_the_server(board, old, tmp_path):
    modules = tmp_path / "modules"
    board.inject(
        "agent", f"import atexit, sys; atexit.register(lambda: open({str(modules)!r}, 'w').write(str([*sys.modules])))"
    )
    board.push(old)
    board.stop_agent()
    loaded = wait_until(lambda: modules.exists() and modules.read_text())
    assert "edgehaul_agent.rpc.listeners" in loaded and "http_server" not in loaded and "socketserver" not in loaded


def test_forward_names_each_protocol_and_reaches_a_device_that_has_no_port(machines, old):
    with machines().add() as device:
        device.push(old)
        command = [*DEPLOY, "forward", "--device", "pi", "--http-port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as forward:
            try:
                assert "pi: gRPC inference at 127.0.0.1:" in forward.stdout.readline()
                address = forward.stdout.readline().split("pi: HTTP inference at http://")[1].split(",")[0]
                assert call(address, INFER, request_for())[1]["outputs"][0]["data"] == DOUBLED
                assert call(address, INFER, request_for(), {"Origin": "null"})[0] == 403
                with (
                    pytest.raises(ConflictError, match="--http-port"),
                    device.forward_http(int(address.split(":")[1])),
                ):
                    pass
                device.stop_agent()
                assert [call(address, INFER, request_for())[0] for _ in range(2)] == [502, 200]
            finally:
                forward.kill()


def test_the_examples_for_curl_node_and_cpp_agree_with_python(web, tmp_path):
    examples, program = tools.ROOT / "examples/http", tmp_path / "infer"
    compiler = [tools.program("g++"), "-std=c++17", "-Wall", "-Wextra", "-Werror"]
    subprocess.run([*compiler, examples / "infer.cpp", "-o", program, "-lcurl"], check=True)
    tools.program("curl")
    commands = ["sh", examples / "infer.sh"], [tools.program("node"), examples / "infer.mjs"], [program]

    def run_all():
        options = {"capture_output": True, "text": True, "timeout": 60, "env": {"PATH": "/usr/bin:/bin"}}
        return [subprocess.run([*command, web.address], **options) for command in commands]

    web.models()
    assert all(done.returncode and "no model named 'vdsr'" in done.stdout + done.stderr for done in run_all())
    deploy("example", "vdsr", "-o", tmp_path / "vdsr.onnx")
    web.push(tmp_path / "vdsr.onnx")
    small, large = (web.run("vdsr", {"x": np.full((1, 1, size, size), 0.5)})["y"] for size in (2, 32))
    curl, node, cpp = (done.stdout for done in run_all())
    assert json.loads(curl.splitlines()[1])["outputs"][0]["data"] == small.ravel().tolist()
    assert node == f"version 1 gave y [1,1,32,32], mean {large.mean(dtype=float):.4f}\n"
    assert cpp == f"y has 1024 values, mean {large.mean(dtype=float):.4f}\n"
