"""The Open Inference Protocol, through clients that know nothing of Edgehaul and share its process."""

import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support.models import X
from support.om_files import write_om


@pytest.fixture
def client(board):
    with triton.InferenceServerClient(board.status().agent.endpoint) as client:
        yield client


@pytest.fixture
def channel(board):
    with grpc.insecure_channel(board.status().agent.endpoint) as channel:
        yield channel


def tensor(name, array):
    wrapped = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    wrapped.set_data_from_numpy(array)
    return wrapped


@pytest.mark.field_report("kserve/kserve#3099")
def test_tritonclient_reads_metadata_configuration_statistics_and_the_index(board, client, old):
    board.push(old)
    board.push(old, name="idle")
    board.unload("idle")
    assert client.is_server_live() and client.is_server_ready()
    assert [client.is_model_ready(*model) for model in [("net",), ("net", "1"), ("net", "2"), ("idle",), ("x",)]] == [
        True, True, False, False, False,
    ]  # fmt: skip
    assert "statistics" in client.get_server_metadata().extensions
    metadata = client.get_model_metadata("net")
    assert [(t.name, t.datatype, list(t.shape)) for t in metadata.inputs] == [("x", "FP32", [-1, 4])]
    config = client.get_model_config("net", as_json=True)["config"]
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": ["-1", "4"]}]
    index = client.get_model_repository_index().models
    assert [(m.name, m.version, m.state) for m in index] == [("idle", "1", "UNAVAILABLE"), ("net", "1", "READY")]

    answer = client.infer("net", [tensor("x", X)], request_id="r7")
    assert (answer.as_numpy("y").tolist(), answer.get_response().id) == ((2 * X).tolist(), "r7")
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*takes x: float32 \[n, 4\]"):
        client.infer("net", [tensor("x", X.astype(np.float64))])
    (totals,) = client.get_inference_statistics("net").model_stats
    counts = totals.inference_stats
    assert (totals.version, counts.success.count, counts.queue.count, counts.fail.count) == ("1", 1, 1, 1)
    assert 0 < counts.compute_infer.ns < counts.success.ns


def test_what_perf_analyzer_asks_and_demands(board, client, old):
    """It builds its requests from the metadata, and aborts on statistics that break any of these rules."""
    board.push(old)
    metadata, config = client.get_model_metadata("net"), client.get_model_config("net").config
    assert [t.name for t in (*config.input, *config.output)] == [t.name for t in (*metadata.inputs, *metadata.outputs)]
    assert config.max_batch_size == 0 and "statistics" in client.get_server_metadata().extensions
    for number in (1, 2):
        client.infer("net", [tensor("x", X)], outputs=[triton.InferRequestedOutput("y")], request_id=str(number))
        (totals,) = client.get_inference_statistics().model_stats
        steps = ("success", "queue", "compute_input", "compute_infer", "compute_output")
        assert {getattr(totals.inference_stats, step).count for step in steps} == {number}
        assert (totals.version, totals.inference_count, totals.execution_count) == ("1", number, number)


@pytest.mark.parametrize(
    ("declared", "array"),
    [
        ("float[n]", lambda: np.arange(25_000_000, dtype=np.float32)),
        ("float[n, 3]", lambda: np.zeros((0, 3), np.float32)),
        ("int64", lambda: np.array(-7)),
        ("float16[2]", lambda: np.array([0.5, 2], np.float16)),
        ("bool[2]", lambda: np.array([True, False])),
        ("string[n]", lambda: np.array(["ab", "", "grüß"], object)),
    ],
    ids=["100 MB", "empty", "scalar", "float16", "bool", "strings"],
)
@pytest.mark.field_report("triton-inference-server/server#4972")
def test_tensors_of_every_kind_go_there_and_back(board, client, save, declared, array):
    board.push(save(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}"))
    array = array()
    np.testing.assert_array_equal(board.run("model", {"x": array})["y"], array, strict=True)
    expected = np.array([item.encode() for item in array], object) if array.dtype == object else array
    np.testing.assert_array_equal(client.infer("model", [tensor("x", array)]).as_numpy("y"), expected, strict=True)


def test_an_input_of_unknown_rank_takes_any_shape(board, save):
    board.push(save("g (float[] x) => (float[] y) { y = Neg(x) }"))
    assert board.describe("model").inputs[0].shape is None
    assert board.run("model", {"x": np.ones((2, 3))})["y"].shape == (2, 3)


def test_a_stream_outlives_a_failed_request(board, client, old):
    board.push(old)
    answers = queue.SimpleQueue()
    client.start_stream(lambda result, error: answers.put(error or result))
    for name in ("net", "absent", "net"):
        client.async_stream_infer(name, [tensor("x", X)])
    first, failure, last = (answers.get(timeout=60) for _ in range(3))
    assert "no model named 'absent'" in str(failure)
    assert first.as_numpy("y").tolist() == last.as_numpy("y").tolist() == (2 * X).tolist()


def test_only_the_requested_outputs_come_back(board, client, save):
    board.push(save("g (float[1, 4] x) => (float[1, 4] a, float[1, 4] b) { a = Neg(x)  b = Abs(x) }"))
    answer = client.infer("model", [tensor("x", X)], outputs=[triton.InferRequestedOutput("b")])
    assert [output.name for output in answer.get_response().outputs] == ["b"]
    with pytest.raises(InferenceServerException, match="no output named 'c'"):
        client.infer("model", [tensor("x", X)], outputs=[triton.InferRequestedOutput("c")])
    assert (board.model("model").traffic.requests, board.model("model").traffic.rejections) == (2, 1)


def test_typed_contents_are_accepted_and_malformed_requests_refused(board, channel, old):
    board.push(old)
    infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer

    def request(raw=(), **changes):
        given = {"name": "x", "datatype": "FP32", "shape": [1, 4], **changes}
        return service_pb2.ModelInferRequest(model_name="net", inputs=[given], raw_input_contents=raw)

    assert infer(request(contents={"fp32_contents": [1, 2, 3, 4]})).raw_output_contents == [(2 * X).tobytes()]
    for malformed in (
        request(contents={"fp32_contents": [1]}),
        request([b"123"]),
        request([X.tobytes()] * 2),
        request([X.tobytes()], shape=[-1, 4]),
        request([X.tobytes()], shape=[2**62, 4]),
        request([X.tobytes()], datatype="FP8"),
        request([b"\xff\xff\xff\xff"], datatype="BYTES", shape=[1]),
        request(datatype="BF16"),
    ):
        with pytest.raises(grpc.RpcError) as refusal:
            infer(malformed)
        assert refusal.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert board.model().restarts == 0


def test_a_simulated_answer_says_so_to_any_client(board, client, save, tmp_path):
    source = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    board.push(write_om(tmp_path / "net.om"), source=source, backend="ascend-sim")
    parameters = client.infer("net", [tensor("x", X)]).get_response().parameters
    assert parameters["simulated"].bool_param and "not executed" in parameters["note"].string_param


def test_standard_health_follows_the_models(board, channel, old):
    board.push(old)
    health, status = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckResponse
    watch = health.Watch(health_pb2.HealthCheckRequest(), timeout=60)
    assert next(watch).status == health.Check(health_pb2.HealthCheckRequest()).status == status.SERVING
    board.inject("worker", "import os; os._exit(1)")
    board.reset()
    assert next(watch).status == status.NOT_SERVING
    with pytest.raises(grpc.RpcError) as unknown:
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    assert unknown.value.code() is grpc.StatusCode.NOT_FOUND
