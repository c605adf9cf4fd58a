import json
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest

from edgehaul.check import Reference
from edgehaul.check.precision import Precision
from edgehaul.compiler.config import CompileConfig
from edgehaul.compiler.graph.model import OnnxModel
from edgehaul.compiler.options import CompileOptions
from edgehaul.compiler.quantization import mixed_precision
from edgehaul.compiler.quantization.quantizer import quantize
from edgehaul.compiler.quantization.report import QuantizationReport
from edgehaul.compiler.targets import TARGETS, Target
from edgehaul_core.errors import CompileError, UnsupportedModelError
from edgehaul_core.runtimes.ort_session import OrtSession, session_options
from edgehaul_core.serialization import from_data

METHODS = ["static", "dynamic", "weights"]
PRODUCT = "g (float[n, 32] x) => (float[n, 32] y) { [product] y = MatMul(x, w) }"
RESIDUAL = """g (float[1, 16, 8, 8] x) => (float[1, 16, 4, 4] y) {
    [first] a = Conv<pads = [1, 1, 1, 1]>(x, u, bias)  b = Relu(a)
    [second] c = Conv<pads = [1, 1, 1, 1]>(b, v)  d = Add(c, b)  e = Relu(d)
    f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
    [third] y = Conv<pads = [1, 1, 1, 1]>(f, w)
}"""


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def inputs(*shape):
    return [{"x": noise(*shape, seed=seed)} for seed in (10, 11)]


@pytest.fixture
def residual(save):
    weights = {name: noise(16, 16, 3, 3, seed=seed) / 12 for seed, name in enumerate("uvw")}
    return save(RESIDUAL, bias=noise(16), **weights), inputs(1, 16, 8, 8)


@pytest.fixture
def product(save):
    return save(PRODUCT, w=noise(32, 32)), inputs(8, 32)


def kernels(path):
    """The operators that the runtime really runs."""
    options = session_options()
    options.optimized_model_filepath = str(path.with_name("optimized.onnx"))
    OrtSession(path, options)
    return Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)


def test_per_channel_scales_raise_the_opset(quantized, case):
    result = quantized(*case("per_channel_opset11"), "static")
    assert result.weight("w_scale").shape == (64,)
    assert result.model.opset_import[0].version == 13


@pytest.mark.parametrize("method", ["static", "weights"])
@pytest.mark.parametrize("limit", [{"opset": 11}, {"target": Target(max_opsets={"ai.onnx": 12})}])
def test_a_limit_on_the_opset_gives_one_scale(quantized, case, method, limit):
    result = quantized(*case("per_channel_opset11"), method, **limit)
    assert result.weight("w_scale").shape == ()
    assert result.model.opset_import[0].version == 11
    assert "opset 13" in result.report.warnings[0]


def test_an_opset_without_quantization_is_refused(quantized, save):
    source = save(PRODUCT, opsets='"": 9', w=noise(32, 32))
    with pytest.raises(CompileError, match="needs opset 11, but --opset is 9"):
        quantized(source, inputs(8, 32), "dynamic", opset=9)


@pytest.mark.parametrize("method", METHODS)
def test_weights_in_constant_nodes_are_quantized(quantized, case, method):
    result = quantized(*case("constant_node_weight"), method, min_weight_size=0, min_weight_channels=0)
    assert result.report.quantized_nodes == 1
    assert result.weight("w_quantized").itemsize == 1


@pytest.mark.parametrize("ranges", ["minmax", "percentile"])
def test_scores_do_not_share_a_scale_with_boxes(quantized, case, ranges):
    result = quantized(*case("yolo_concat_scores"), "static", calibration_ranges=ranges)
    assert result.report.quantized_nodes == 1
    assert np.abs(result.outputs["y"] - result.expected["y"])[:, 4:].max() < 0.05


def test_a_last_convolution_that_gives_boxes_and_scores_stays_in_float(quantized, save):
    graph = "g (float[1, 4, 8, 8] x) => (float[1, 8, 8, 8] y) { h = Conv(x, w)  [head] y = Conv(h, mixed) }"
    mixed = noise(8, 4, 1, 1) * np.float32([200] * 4 + [0.05] * 4).reshape(8, 1, 1, 1)
    result = quantized(save(graph, w=noise(4, 4, 1, 1), mixed=mixed), inputs(1, 4, 8, 8), "static")
    assert result.report.kept_in_float == ("head",)
    assert np.abs(result.outputs["y"] - result.expected["y"])[:, 4:].max() < 0.05


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("attributes", ["transB = 0", "transA = 1, transB = 1, alpha = 0.5, beta = 2.0"])
def test_gemm_takes_a_row_as_its_bias(quantized, save, method, attributes, target):
    graph = f"g (float[32, 32] x) => (float[32, 32] y) {{ y = Gemm<{attributes}>(x, w, bias) }}"
    source = save(graph, w=noise(32, 32), bias=noise(1, 32))
    assert quantized(source, inputs(32, 32), method, target=TARGETS[target]).report.quantized_nodes == 1


def test_an_old_model_with_weights_among_its_inputs_is_quantized(quantized, data):
    result = quantized(data / "onnx" / "mnist_cntk.onnx", [{"Input3": noise(1, 1, 28, 28)}], "static", snr_db=15)
    assert result.report.quantized_nodes == 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ranges", ["minmax", "percentile"])
def test_layers_in_branches_and_loops_are_quantized(quantized, save, method, ranges):
    graph = """g (float[8, 32] x, bool flag) => (float[8, 32] y) {
        y = If(flag) <
            then_branch = a () => (float[8, 32] out) { h = Relu(x)  out = MatMul(h, w) },
            else_branch = b () => (float[8, 32] out) {
                out = Loop(rounds, go, x) <body = c (int64 i, bool on, float[8, 32] s) => (bool again, float[8, 32] t) {
                    again = Identity(on)  h = Tanh(s)  t = MatMul(h, w)
                }>
            }>
    }"""
    source = save(graph, w=noise(32, 32) / 6, rounds=np.array(2), go=np.array(True))
    samples = [{"x": noise(8, 32, seed=1), "flag": np.array(flag)} for flag in (True, False)]
    assert quantized(source, samples, method, calibration_ranges=ranges).report.quantized_nodes == 2
    if method == "static":
        report = quantized(source, samples[:1], method, calibration_ranges=ranges).report
        assert report.quantized_nodes == 1
        assert "no calibration sample gave finite values to t" in report.warnings[0]


def test_layers_in_local_functions_are_quantized(quantized, save):
    graph = """g (float[n, 32] x) => (float[n, 32] y) { y = own.Dense(x, w) }
        <domain: "own", opset_import: ["": 17]> Dense (a, b) => (c) { c = MatMul(a, b) }"""
    source = save(graph, opsets='"": 17, "own": 1', w=noise(32, 32))
    assert quantized(source, inputs(8, 32), "dynamic").count("MatMulInteger") == 1


@pytest.mark.parametrize("method", METHODS)
def test_external_weights_are_quantized(quantized, product, method):
    source, samples = product
    onnx.save(onnx.load(source), source, save_as_external_data=True, location="weights.bin")
    assert quantized(source, samples, method).weight("w_quantized").dtype == np.int8


def test_the_runtime_stays_in_integers_between_convolutions(quantized, residual):
    ran = kernels(quantized(*residual, "static").path)
    assert (ran["QLinearConv"], ran["QLinearAdd"], ran["QuantizeLinear"], ran["DequantizeLinear"]) == (3, 1, 1, 1)


@pytest.mark.parametrize(("method", "kernel"), [("static", "MatMulInteger"), ("dynamic", "DynamicQuantizeMatMul")])
def test_the_runtime_multiplies_in_integers(quantized, product, method, kernel):
    assert kernels(quantized(*product, method).path)[kernel] == 1


def test_dynamic_leaves_convolutions_when_there_are_products(quantized, save):
    graph = "g (float[1, 4, 8, 32] x) => (float[1, 4, 8, 32] y) { h = Conv(x, k)  y = MatMul(h, w) }"
    result = quantized(save(graph, k=noise(4, 4, 1, 1), w=noise(32, 32)), inputs(1, 4, 8, 32), "dynamic")
    assert (result.count("Conv"), result.count("MatMulInteger")) == (1, 1)


def test_a_large_bias_beside_tiny_weights_does_not_overflow(quantized, save):
    graph = "g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y) { y = Conv(x, w, bias) }"
    weight = noise(4, 4, 1, 1) * np.float32([1, 1e-12, 0, 1]).reshape(4, 1, 1, 1)
    assert quantized(save(graph, w=weight, bias=np.full(4, 5, np.float32)), inputs(1, 4, 8, 8), "static").count("Conv")


@pytest.mark.parametrize(
    ("target", "dtype", "peak"),
    [
        (replace(TARGETS["x86"], cpu_features=("avx2", "avx_vnni")), np.uint8, 127),
        (replace(TARGETS["x86"], cpu_features=("avx2",)), np.uint8, 63),
        (Target(), np.uint8, 63),
        (TARGETS["arm"], np.int8, 127),
        (TARGETS["tensorrt"], np.int8, 127),
    ],
)
def test_types_suit_the_target(quantized, residual, target, dtype, peak):
    result = quantized(*residual, "static", target=target, snr_db=5)
    assert result.weight("x_zero_point").dtype == dtype
    assert np.abs(result.weight("v_quantized")).max() == peak
    assert (result.weight("b_zero_point") == 0) == (target.name != "arm")


def test_a_percentile_ignores_an_outlier_in_any_sample(quantized, product):
    source, samples = product
    calibration = [{"x": noise(64, 32, seed=seed)} for seed in range(4)]
    calibration[2]["x"][0, 0] = 500
    with pytest.raises(
        CompileError, match=r"at best, output 'y': on sample \d, signal-to-noise ratio \d\.\d dB, needed 26"
    ):
        quantized(source, samples, "static", calibration=calibration)
    options = {"calibration_ranges": "percentile", "calibration_percentile": 99.95}
    assert quantized(source, samples, "static", calibration=calibration, **options).weight("x_scale") < 0.04


@pytest.mark.parametrize("bits", [2, 4, 5, 8])
def test_weights_use_the_bits_asked_for(quantized, product, bits):
    result = quantized(*product, "weights", weight_bits=bits, snr_db=0)
    integers = result.weight("w_quantized")
    assert np.abs(integers.astype(int)).max() == 2 ** (bits - 1) - 1
    assert integers.dtype.name == ("int4" if bits <= 4 else "int8")


@pytest.mark.parametrize("threshold", [{"min_weight_size": 1025}, {"min_weight_channels": 33}])
def test_weights_below_a_threshold_are_not_quantized(quantized, product, threshold):
    with pytest.raises(CompileError, match=r"nothing was quantized.*--min-weight-size"):
        quantized(*product, "weights", **threshold)


@pytest.mark.parametrize("method", METHODS)
def test_quantizing_nothing_is_an_error(quantized, old, method):
    with pytest.raises(CompileError, match="nothing was quantized"):
        quantized(old, inputs(1, 4), method)


def test_a_quantized_source_is_refused(quantized, product, tmp_path):
    source = quantized(*product, "dynamic").path.rename(tmp_path / "again.onnx")
    with pytest.raises(UnsupportedModelError, match="already quantized"):
        quantized(source, product[1], "static")


@pytest.mark.parametrize("method", ["static", "weights"])
def test_the_layer_that_loses_most_stays_in_float(quantized, save, monkeypatch, method):
    # An extra channel that is always zero meets huge weights in one layer, and so coarsens its scale.
    count, loud = 24, 13
    body = " ".join(f"[conv{i}] h{i + 1} = Conv(h{i}, w{i})" for i in range(count))
    weights = {f"w{i}": np.zeros((17, 17, 1, 1), np.float32) for i in range(count)}
    for seed, weight in enumerate(weights.values()):
        weight[:16, :16, 0, 0] = np.linalg.qr(noise(16, 16, seed=seed))[0]
    weights[f"w{loud}"][:16, 16] = 60
    source = save(f"g (float[1, 17, 4, 4] h0) => (float[1, 17, 4, 4] h{count}) {{ {body} }}", **weights)
    loads = []
    monkeypatch.setattr(
        mixed_precision, "OrtSession", lambda path, options: loads.append(path) or OrtSession(path, options)
    )

    result = quantized(source, [{"h0": noise(1, 17, 4, 4)}], method, snr_db=18, min_weight_size=0)

    assert result.report.kept_in_float == (f"conv{loud}",)
    assert result.report.worst_layers[0].node == f"conv{loud}"
    assert len(loads) <= 2 * count
    if method == "static":
        assert kernels(result.path)["QLinearConv"] == count - 1


@pytest.mark.parametrize("method", [*METHODS, "fp16"])
def test_results_repeat_keep_their_names_and_have_a_report_in_json(quantized, residual, method):
    first = quantized(*residual, method).path.read_bytes()
    result = quantized(*residual, method)
    assert result.path.read_bytes() == first
    assert {"first", "second", "third"} <= {node.name for node in result.model.graph.node}
    assert set("abcdef") <= {name for node in result.model.graph.node for name in node.output}
    assert result.report.worst_layers
    assert (
        from_data(QuantizationReport, json.loads(json.dumps(asdict(result.report), allow_nan=False))) == result.report
    )


def test_an_unchecked_budget_is_reported(product, tmp_path):
    reference = Reference((), (), Precision(budgeted=True), generated=True, skip_reason="no samples")
    _, report = quantize(
        OnnxModel.read(product[0], {}), CompileConfig(CompileOptions(quantize="dynamic")), reference, None, tmp_path
    )
    assert report.quantized_nodes == 1
    assert "not checked" in report.warnings[0]
