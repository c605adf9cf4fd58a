"""Conversion by the real pnnx, and its results in the real ncnn."""

import numpy as np
import onnx
import pytest

import edgehaul
from edgehaul import CompileOptions
from edgehaul.check import load_on_host
from edgehaul.compiler.ncnn.converter import CONVERTER
from edgehaul.release.converters import converted
from edgehaul.release.model_files import ModelFiles
from edgehaul.state.home import Home
from edgehaul_core.errors import CompileError, InvalidInputError, UnsupportedModelError, UsageError
from edgehaul_core.formats.ncnn_model import FreeSizes, read_ncnn_contents
from support import models
from support.backends import running

pytestmark = pytest.mark.usefixtures("toolchains")


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).normal(0, 0.3, shape).astype(dtype)


def convert(source):
    return converted(ModelFiles.gather(source, "model"), "ncnn", source.parent, Home.from_environment())


def assert_answers_alike(source, *samples, atol=1e-4):
    """Returns the converted model's header."""
    result, reference = convert(source), load_on_host(source, optimize=False)
    own = edgehaul.inspect(source)
    assert (result.header.inputs, result.header.outputs) == (own.inputs, own.outputs)
    with running("ncnn", result.files[result.main], threads=1) as (model, _):
        for sample in samples:
            answers, expected = model.run(sample), reference.run(sample)
            assert list(answers) == list(expected)
            for name in expected:
                models.assert_close(answers[name], expected[name], atol=atol)
    return result.header


def test_any_batch_and_any_size_get_the_source_s_answers(save):
    graph = """g (float[n, 2, h, w] picture, float[1, 2, 1, 1] gain) => (float[n, 2, h, w] sum, float[n, 3] means) {
        scaled = Mul(picture, gain)  wide = Conv<pads = [1, 1, 1, 1]>(scaled, first)  back = Conv(wide, second)
        sum = Add(back, picture)  pooled = GlobalAveragePool(wide)  means = Flatten(pooled)
    }"""
    source = save(graph, first=noise(3, 2, 3, 3), second=noise(2, 3, 1, 1))
    shapes = [(1, 2, 1, 1), (3, 2, 7, 5), (2, 2, 33, 200)]
    header = assert_answers_alike(source, *({"picture": noise(*shape), "gain": noise(1, 2, 1, 1)} for shape in shapes))
    assert header.free_sizes == FreeSizes(1, 1)


def test_a_fixed_batch_is_computed_whole(save):
    source = save("g (float[3, 2, 5, 5] x) => (float[3, 4, 3, 3] y) { y = Conv(x, w) }", w=noise(4, 2, 3, 3))
    assert_answers_alike(source, {"x": noise(3, 2, 5, 5)})


def test_narrow_inputs_and_outputs_keep_their_types(save):
    graph = "g (uint8[1, 2, 4, 4] x) => (float16[1, 3, 4, 4] y) { h = Cast<to = 10>(x)  y = Conv(h, w) }"
    source = save(graph, w=noise(3, 2, 1, 1, dtype=np.float16))
    header = assert_answers_alike(source, {"x": np.arange(32, dtype=np.uint8).reshape(1, 2, 4, 4)}, atol=0.02)
    assert header.computes_in_float16()


def test_sizes_that_ncnn_would_get_wrong_are_refused(save):
    graph = """g (float[1, 2, h, w] x, float[1, 2, ?, ?] other) => (float[1, 2, h, w] y) {
        small = MaxPool<kernel_shape = [4, 4], strides = [4, 4]>(x)
        large = Resize<mode = "nearest", nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(
            small, , scales)
        y = Add(large, other)
    }"""
    source = save(graph, scales=np.float32([1, 1, 4, 4]))
    good = {"x": noise(1, 2, 12, 20), "other": noise(1, 2, 12, 20, seed=1)}
    assert assert_answers_alike(source, good).free_sizes == FreeSizes(4, 4)
    with running("ncnn", *convert(source).files.values()) as (model, description):
        with pytest.raises(InvalidInputError, match=r"\[1, 2, 14, 20\].*must be multiples of 4 from 4"):
            model.run({name: noise(1, 2, 14, 20) for name in good})
        with pytest.raises(InvalidInputError, match=r"cannot join \[2, 12, 20\] and \[2, 8, 20\]"):
            model.run({**good, "other": noise(1, 2, 8, 20)})
        assert model.run(good)["y"].shape == (1, 2, 12, 20)
        assert description.note == "free sizes must be multiples of 4 from 4"


@pytest.mark.parametrize(("start", "end"), [(0, 224), (-224, 2**63 - 1)])
def test_a_slice_that_cuts_only_inputs_larger_than_the_traces_is_refused(save, start, end):
    graph = "g (float[1, 2, t] x) => (float[1, 2, ?] y) { r = Relu(x)  y = Slice(r, starts, ends, axes) }"
    with pytest.raises(UnsupportedModelError, match=r"limits a free axis to 224.*--input-shape"):
        convert(save(graph, starts=np.int64([start]), ends=np.int64([end]), axes=np.int64([-1])))


def test_a_slice_that_the_traces_show_converts(save):
    graph = "g (float[1, 2, t] x) => (float[1, 2, ?] y) { r = Relu(x)  y = Slice(r, starts, ends, axes) }"
    source = save(graph, starts=np.int64([0]), ends=np.int64([16]), axes=np.int64([2]))
    assert_answers_alike(source, {"x": noise(1, 2, 500)})


def test_a_power_with_a_tensor_as_its_exponent_is_refused(save):
    source = save("g (float[1, 4] x) => (float[1, 4] y) { b = Exp(x)  y = Pow(b, k) }", k=np.float32([[1, 2, 3, 2]]))
    with pytest.raises(CompileError, match="exponent is a tensor"):
        assert_answers_alike(source, {"x": noise(1, 4)})


def test_a_power_of_zero_or_of_a_negative_base_is_right(save):
    graph = """g (float[1, 16] x) => (float[1, 16] cube, float[1, 16] gamma) {
        cube = Pow(x, three)  r = Relu(x)  gamma = Pow(r, exponent)
    }"""
    assert_answers_alike(save(graph, three=np.float32(3), exponent=np.float32(2.2)), {"x": noise(1, 16)})


def test_matrices_that_do_not_fit_together_are_refused(save):
    graph = """g (float[1, 3, k] a, float[1, ?, 5] b, float[1, 2, ?] c) => (float[1, 3, 5] y, float[1, 3, 2] z) {
        y = MatMul(a, b)  turned = Transpose<perm = [0, 2, 1]>(c)  z = MatMul(a, turned)
    }"""
    source, good = save(graph), {"a": noise(1, 3, 9), "b": noise(1, 9, 5), "c": noise(1, 2, 9)}
    assert_answers_alike(source, good)
    with running("ncnn", *convert(source).files.values()) as (model, _):
        for wrong in ({"b": noise(1, 4, 5)}, {"c": noise(1, 2, 4)}):
            with pytest.raises(InvalidInputError, match="cannot join"):
                model.run(good | wrong)


@pytest.mark.parametrize(("axis", "indices"), [(1, [1, 3, 5]), (1, [4, 0, 1]), (3, [-2, -1, 0])])
def test_a_gather_of_several_indices_is_rewritten_for_pnnx(save, axis, indices):
    graph = f"""g (float[1, 2, 4, 4] x) => (float[?, ?, ?, ?] y) {{
        wide = Conv(x, w)  taken = Gather<axis = {axis}>(wide, indices)  y = Sigmoid(taken)
    }}"""
    assert_answers_alike(save(graph, w=noise(6, 2, 1, 1), indices=np.array(indices)), {"x": noise(1, 2, 4, 4)})


def test_an_old_softmax_keeps_its_meaning(save):
    graph = "g (float[1, 2, 2, 2] x) => (float[1, 3, 2, 2] y) { h = Conv(x, w)  y = Softmax(h) }"
    assert_answers_alike(save(graph, opsets='"": 9', w=noise(3, 2, 1, 1)), {"x": noise(1, 2, 2, 2)})


@pytest.mark.parametrize(
    ("graph", "error", "cause"),
    [
        ("(float[2, 3, 3] x) => (float[2] y) { y = Det(x) }", CompileError, "has no layer Det"),
        (
            "(float[1, 4] x) => (float[1, 4] y) { b = Greater(x, x)  y = Where(b, x, x) }",
            UnsupportedModelError,
            "cannot convert these operators to ncnn: torch",
        ),
        ("(int64[1, 4] x) => (float[1, 4] y) { y = Cast<to = 1>(x) }", UnsupportedModelError, "'x' is int64"),
        ("(float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis = 0>(x) }", CompileError, "row by row.*--input-shape"),
        (
            "(float[1, n] x) => (float[1, 5] y) { s = Constant<value_ints = [1, 5]>()  y = Reshape(x, s) }",
            UnsupportedModelError,
            "free sizes.*--input-shape",
        ),
    ],
)
def test_a_model_that_does_not_convert_is_refused_with_the_cause(save, graph, error, cause):
    with pytest.raises(error, match=cause):
        convert(save(f"g {graph}"))


def test_a_conversion_is_repeatable_and_cached_by_content(tmp_path, home, monkeypatch):
    first = convert(models.convolutional(tmp_path / "a" / "cnn.onnx"))
    (entry,) = (home / "compiled").glob("*/*")
    entry.write_bytes(b"damaged")
    assert convert(models.convolutional(tmp_path / "b" / "other.onnx")).main == first.main
    monkeypatch.setattr(CONVERTER, "convert", None)
    assert convert(models.convolutional(tmp_path / "c" / "third.onnx")).main == first.main
    source = ModelFiles.gather(tmp_path / "a" / "cnn.onnx", "model")
    assert converted(source, "cpu", tmp_path, Home.from_environment()) is source
    assert converted(first, "ncnn", tmp_path, Home.from_environment()) is first


def test_compile_writes_a_file_that_was_compared_in_ncnn(tmp_path):
    source = models.convolutional(tmp_path / "cnn.onnx")
    report = edgehaul.compile(source, tmp_path / "cnn.ncnn")
    header = edgehaul.inspect(report.output)
    assert (header.format, header.size_bytes, report.target) == ("ncnn", report.size_after_bytes, "ncnn")
    assert report.comparison and not report.skip_reason
    with pytest.raises(UsageError, match="for the ncnn back end alone"):
        edgehaul.compile(source, tmp_path / "other.ncnn", CompileOptions(targets=("cpu",)))
    assert sorted(path.name for path in tmp_path.glob("*.*")) == ["cnn.ncnn", "cnn.onnx"]


@pytest.fixture
def quantizable(save):
    """The weights of the PRelu lie between those of the quantized layers in ncnn's file."""
    graph = """g (float[1, 3, 12, 12] x) => (float[1, 5] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)  b = Relu(a)
        c = Conv<pads = [1, 1, 1, 1], group = 8>(b, depthwise)  d = Conv(c, second)  e = PRelu(d, slopes)
        f = Conv<group = 2>(e, grouped)  pooled = GlobalAveragePool(f)  flat = Flatten(pooled)  y = MatMul(flat, last)
    }"""
    shapes = {"first": (8, 3, 3, 3), "bias": (8,), "depthwise": (8, 1, 3, 3), "second": (6, 8, 1, 1)}
    shapes |= {"slopes": (6, 1, 1), "grouped": (4, 3, 1, 1), "last": (4, 5)}
    return save(graph, **{name: noise(*shape, seed=seed) for seed, (name, shape) in enumerate(shapes.items())})


def test_quantized_layers_become_int8_layers(quantizable, tmp_path):
    samples = [{"x": noise(1, 3, 12, 12, seed=seed)} for seed in range(8)]
    options = CompileOptions(quantize="static", calibration=samples)
    report = edgehaul.compile(quantizable, tmp_path / "int8.ncnn", options)
    assert not report.quantization.kept_in_float and report.comparison[0].snr_db > 26
    layers = [layer for layer in read_ncnn_contents(tmp_path / "int8.ncnn").layers if layer.inputs]
    terms = [layer.integer(8) for layer in layers if "Conv" in layer.type or layer.type == "InnerProduct"]
    # Over 100, a layer hands int8 to the next. ncnn has one scale for a group, where the quantizer has several.
    assert terms == [101, 101, 1, 0, 1]
    assert edgehaul.inspect(tmp_path / "int8.ncnn").is_quantized()


@pytest.mark.parametrize("rows", [1, 5])
def test_products_over_a_sequence_become_int8_layers(save, tmp_path, rows):
    graph = f"""g (float[1, {rows}, 6] x) => (float[1, {rows}, 3] y) {{
        h = MatMul(x, first)  biased = Add(h, bias)  r = Tanh(biased)  y = MatMul(r, second)
    }}"""
    source = save(graph, first=noise(6, 4), bias=noise(4), second=noise(4, 3, seed=1))
    samples = [{"x": noise(1, rows, 6, seed=seed)} for seed in range(8)]
    options = CompileOptions(quantize="static", calibration=samples, min_snr_db=15)
    report = edgehaul.compile(source, tmp_path / "int8.ncnn", options)
    assert report.comparison[0].snr_db > 15 and edgehaul.inspect(report.output).int8_layers == 2


def test_a_layer_that_the_quantizer_kept_in_float_stays_so(save):
    graph = """g (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) {
        same = Sum(x)  a = Conv(same, kept)  q = QuantizeLinear(a, step, zero)  b = DequantizeLinear(q, step, zero)
        w = DequantizeLinear(integers, step, zero)  y = Conv(b, w)
    }"""
    weights = {"kept": noise(2, 2, 1, 1), "integers": np.int8([100, -7, 3, 127]).reshape(2, 2, 1, 1)}
    source = save(graph, step=np.float32(0.01), zero=np.int8(0), **weights)
    assert assert_answers_alike(source, {"x": noise(1, 2, 4, 4)}).int8_layers == 1
    with pytest.raises(UnsupportedModelError, match=r"symmetric.*--quantize static"):
        convert(save(graph, "skewed.onnx", step=np.float32(0.01), zero=np.int8(-128), **weights))


def test_weights_that_are_only_stored_small_are_widened(quantizable, tmp_path):
    options = CompileOptions(quantize="weights", min_weight_size=1, min_weight_channels=1, targets=("ncnn",))
    edgehaul.compile(quantizable, small := tmp_path / "small.onnx", options)
    assert any(node.op_type == "DequantizeLinear" for node in onnx.load(small).graph.node)
    assert assert_answers_alike(small, {"x": noise(1, 3, 12, 12)}).int8_layers == 0
