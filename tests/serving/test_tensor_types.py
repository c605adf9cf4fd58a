"""Optional inputs, bfloat16 and sequences, from the compiler to each way of calling a model."""

import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

import edgehaul
import edgehaul_client
from edgehaul.check import make_reference
from edgehaul.compiler import CompileOptions
from edgehaul.compiler.pipeline.verify import verify
from edgehaul_core.bfloat16 import pack, unpack
from edgehaul_core.errors import CheckFailedError, UnsupportedModelError
from edgehaul_core.inference import InferRequest
from edgehaul_core.wire import infer_messages
from support import http_calls, serving
from support.models import X

OPTIONAL = """g (float[n, 4] x, optional(float[n, 4]) bias) => (float[n, 4] y) {
    has = OptionalHasElement(bias)
    y = If(has) <then_branch = t () => (float[n, 4] a) { b = OptionalGetElement(bias)  a = Add(x, b) },
                 else_branch = e () => (float[n, 4] c) { c = Neg(x) }>
}"""
BFLOAT16 = """g (bfloat16[n, 4] x) => (bfloat16[n, 4] y, float[n, 4] wide) <float k = {3}> {
    wide = Cast<to = 1>(x)  b = Mul(wide, k)  y = Cast<to = 16>(b)
}"""
SEQUENCE = "g (float[3, 4] x) => (seq(float[]) y) { a = Neg(x)  y = SplitToSequence<axis = 0>(a) }"


@pytest.fixture
def write(save):
    return lambda text, name="net.onnx": save(text, name, opsets='"": 18')


@pytest.mark.parametrize("text", [OPTIONAL, BFLOAT16, SEQUENCE], ids=["optional", "bfloat16", "sequence"])
def test_it_compiles_and_converts_and_is_compared(write, tmp_path, text):
    compiled = edgehaul.compile(write(text), tmp_path / "compiled.onnx")
    converted = edgehaul.convert(write(text), tmp_path / "converted.onnx", 16)
    assert converted.opset_after == 16
    for report in (compiled, converted):
        assert not report.skip_reason and {each.passed for each in report.comparison} == {True}


def test_the_flat_format_holds_a_sequence_and_no_optional_input(write, tmp_path):
    assert edgehaul.compile(write(SEQUENCE), tmp_path / "net.ort").comparison[0].passed
    with pytest.raises(UnsupportedModelError, match="bias: optional<float32>"):
        edgehaul.compile(write(OPTIONAL), tmp_path / "net.ort")


def test_the_shape_of_an_optional_input_can_be_fixed(write, tmp_path):
    options = CompileOptions(input_shapes={"x": (2, 4), "bias": (2, 4)})
    edgehaul.compile(write(OPTIONAL), tmp_path / "out.onnx", options)
    assert str(edgehaul.inspect(tmp_path / "out.onnx").inputs[1]) == "bias: optional<float32> [2, 4]"


@pytest.mark.parametrize("change", [("Neg", "Abs"), ("axis = 0", "axis = 0, keepdims = 0")], ids=["values", "shapes"])
def test_a_wrong_sequence_is_noticed(write, change):
    assert verify(write(SEQUENCE.replace(*change), "wrong.onnx"), make_reference(write(SEQUENCE))).fault


def test_a_push_of_a_sequence_names_the_output_and_its_type(board, write):
    with pytest.raises(UnsupportedModelError, match=r"output 'y' is a seq\(tensor\(float\)\)"):
        board.push(write(SEQUENCE))


@pytest.mark.parametrize(
    ("text", "change"),
    [(OPTIONAL, ("Add", "Sub")), (OPTIONAL, ("Neg", "Abs")), (BFLOAT16, ("{3}", "{3.3}"))],
    ids=["given", "left out", "bfloat16"],
)
def test_the_check_refuses_a_wrong_model(board, write, text, change):
    with pytest.raises(CheckFailedError, match="on the device"):
        board.push(write(text.replace(*change)), source=write(text, "source.onnx"), compile=False)


def test_a_bfloat16_model_passes_beside_its_float32_source(board, write):
    source = write(BFLOAT16.replace("bfloat16", "float").replace("to = 16", "to = 1"), "source.onnx")
    board.push(write(BFLOAT16), source=source)
    assert board.model().check == "passed"


def test_an_optional_input_may_be_left_out(web, write, tmp_path):
    web.push(write(OPTIONAL))
    assert web.model().check == "passed"
    np.save(tmp_path / "x.npy", X)
    assert np.array_equal(web.run("net", tmp_path / "x.npy")["y"], -X)
    assert np.array_equal(web.run("net", {"x": X, "bias": X.tolist()})["y"], 2 * X)
    assert http_calls.call(web.address, body=http_calls.request_for())[1]["outputs"][0]["data"] == [-1, -2, -3, -4]
    assert http_calls.call(web.address, "/v2/models/net")[1]["inputs"][1]["datatype"] == "FP32"
    with serving.connect(web) as client, pytest.raises(edgehaul_client.InvalidInputError, match="'x' is missing"):
        client.run("net", {"bias": X})


@pytest.mark.parametrize("triton", [tritonclient.grpc, tritonclient.http], ids=["grpc", "http"])
def test_tritonclient_sends_and_receives_bf16(web, write, old, triton):
    web.push(write(BFLOAT16))
    web.push(old, name="float")
    assert web.model().check == "passed"
    x = triton.InferInput("x", [1, 4], "BF16")
    try:
        x.set_data_from_numpy(X.astype(ml_dtypes.bfloat16))
    except InferenceServerException:  # Older clients take float32, and cut it themselves.
        x.set_data_from_numpy(X)
    address = web.address if triton is tritonclient.http else web.status().agent.endpoint
    with triton.InferenceServerClient(address) as client:
        result = client.infer("net", [x])
        with pytest.raises(InferenceServerException, match="input 'x' is bfloat16"):
            client.infer("float", [x])
    output = result.get_output("y")
    assert (output["datatype"] if triton is tritonclient.http else output.datatype) == "BF16"
    assert np.array_equal(result.as_numpy("y").astype(np.float32), 3 * X)
    assert np.array_equal(result.as_numpy("wide"), X)


def test_bfloat16_is_float32_in_numpy_and_numbers_in_json(web, write):
    web.push(write(BFLOAT16))
    for x in (X + np.float32(0.001), X.astype(ml_dtypes.bfloat16)):
        outputs = web.run("net", {"x": x})
        assert outputs["y"].dtype == np.float32
        assert np.array_equal(outputs["y"], 3 * X) and np.array_equal(outputs["wide"], X)
    assert web.run("net", {"x": X[:0]})["y"].shape == (0, 4)
    y = http_calls.call(web.address, body=http_calls.request_for(datatype="BF16"))[1]["outputs"][0]
    assert (y["datatype"], y["data"]) == ("BF16", [3, 6, 9, 12])
    assert http_calls.call(web.address, body=http_calls.request_for(datatype="BF16", data=[1e39] * 4))[0] == 400


def test_the_host_reads_bf16_from_a_remote_device_as_float32():
    head, _ = infer_messages.split_request(infer_messages.encode_request(InferRequest("net", "", {"x": X}, {})))
    result = infer_messages.InferResult({"y": pack(X)}, 1, False, "")
    y = infer_messages.decode_response(infer_messages.encode_response(head, result, [pack(X).tobytes()])).outputs["y"]
    assert y.dtype == np.float32 and np.array_equal(y, X)


def test_rounding_agrees_with_ml_dtypes():
    bits = np.random.default_rng(0).integers(2**32, size=100_000, dtype=np.uint32)
    edges = np.array([0x3F808000, 0x3F818000, 0x7F7FFFFF, 0x7F800000, 0x7F800001, 0xFFFFFFFF], np.uint32)
    values = np.concatenate([bits, edges]).view(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(unpack(pack(values)), values.astype(ml_dtypes.bfloat16).astype(np.float32))
    assert unpack(pack(np.array(1.5, np.float32))).tolist() == 1.5
