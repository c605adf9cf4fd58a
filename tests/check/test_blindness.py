"""Samples that prove nothing, and generated ones that make a model work."""

import numpy as np
import pytest

from edgehaul.check import make_reference
from support.verdicts import normal, reference_of, verdict

W = {"w": normal(8, 4), "b": normal(4, seed=1)}


def model(save, body, outputs="float[] y"):
    return save(f"g (float[n, 8] x) => ({outputs}) {body}", **W)


@pytest.mark.parametrize("inputs", [None, {"x": normal(3, 8)}], ids=["generated", "given"])
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("<int64[1] s = {0}> { y = Slice(x, s, s) }", "is empty"),
        ("{ z = Sub(x, x)  y = Div(z, z) }", "is not finite"),
        ("{ y = Sub(x, x) }", "is constant"),
        ("{ z = Sub(x, x)  y = Gemm(z, w, b) }", "hardly changes"),
        ("<float k = {1e9}> { z = MatMul(x, w)  m = Mul(z, k)  y = Sigmoid(m) }", "is saturated"),
        ("<float k = {1e9}> { z = MatMul(x, w)  m = Mul(z, k)  y = Softmax(m) }", "is saturated"),
        ("<float k = {-13}> { z = Sin(x)  m = Add(z, k)  y = Sigmoid(m) }", "is saturated"),
    ],
)
def test_an_output_that_shows_nothing_skips_the_check(save, body, words, inputs):
    path = model(save, body)
    found = verdict(make_reference(path, inputs=inputs), path)
    assert found.startswith(f"skipped: the {'given' if inputs else 'generated'} samples prove nothing")
    assert f"output 'y' {words}" in found and "--inputs" in found


def test_blind_samples_still_refuse_a_model_that_disagrees(save):
    assert verdict(make_reference(model(save, "{ y = Sub(x, x) }")), lambda o: {"y": o["y"] + 1}).startswith("refused")


def test_every_output_must_be_exercised(save):
    found = make_reference(model(save, "{ y = Neg(x)  dead = Sub(x, x) }", "float[] y, float[] dead")).skip_reason
    assert "'dead' is constant" in found and "'y'" not in found


def test_a_blank_sample_shows_only_the_bias(save):
    path = model(save, "{ y = Gemm(x, w, b) }")
    assert "hardly changes" in make_reference(path, inputs={"x": np.zeros((1, 8))}).skip_reason


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("{ y = Neg(x)  anchors = Identity(b) }", "float[] y, float[] anchors"),
        ("{ y = Neg(x)  size = Shape(x) }", "float[] y, int64[] size"),
        ("{ z = MatMul(x, w)  y = Softmax(z)  label = ArgMax<axis = 1>(z) }", "float[] y, int64[] label"),
        ("{ z = MatMul(x, w)  m = Greater(z, b)  y = Cast<to = 1>(m) }", "float[] y"),
    ],
)
@pytest.mark.parametrize("inputs", [None, {"x": normal(2, 8)}], ids=["generated", "given"])
def test_an_output_that_is_constant_or_binary_by_design_is_no_obstacle(save, body, outputs, inputs):
    assert make_reference(model(save, body, outputs), inputs=inputs).skip_reason == ""


def test_int8_needs_a_sample_on_which_the_scores_rise(save):
    graph = """g (float[50, 8] x) => (float[50, 8] y) <float size = {640}, float k = {-9}> {
        z = MatMul(x, w)  boxes = Mul(z, size)  t = Sin(z)  low = Add(t, k)  s = Sigmoid(low)
        y = Concat<axis = 1>(boxes, s)
    }"""
    path, inputs = save(graph, w=W["w"]), {"x": normal(50, 8)}
    assert reference_of(path, inputs=inputs).skip_reason == ""
    assert (
        "no score that rises above the noise in columns 4 to 7" in reference_of(path, "int8", inputs=inputs).skip_reason
    )


def shapes_of(reference, name="x"):
    return {sample[name].shape for sample in reference.inputs}


def test_generated_samples_have_a_larger_batch_and_a_second_size_of_each_free_dimension(save):
    path = save("g (float[n, 3, h, w] x) => (float[] y) { y = Neg(x) }")
    assert shapes_of(make_reference(path)) == {(1, 3, 64, 64), (2, 3, 96, 160)}


def test_a_source_that_takes_no_batch_still_gets_a_second_size(save):
    graph = "g (float[n, t] x) => (float[] y) <int64[1] first = {0}> { y = Squeeze(x, first) }"
    assert shapes_of(make_reference(save(graph))) == {(1, 64), (1, 40)}


@pytest.mark.parametrize("rows", [2, 1000, 30_522])
@pytest.mark.parametrize(
    ("kind", "index"),
    [
        ("int64", "Identity(x)"),
        ("int64", "Clip(x, zero, last)"),
        ("int64", "Add(zero, x)"),
        ("float", "Cast<to = 7>(x)"),
    ],
)
def test_token_ids_span_the_table_whatever_the_input_is_called(save, rows, kind, index):
    graph = f"g ({kind}[n, t] x) => (float[] y) {{ i = {index}  y = Gather(table, i) }}"
    path = save(graph, table=normal(rows, 2), zero=np.int64(0), last=np.int64(rows - 1))
    ids = np.concatenate([sample["x"].ravel() for sample in make_reference(path).inputs])
    assert ids.max() == rows - 1 and len(np.unique(ids * 10 // rows)) == min(rows, 10)


@pytest.mark.parametrize(
    ("inputs", "right", "wrong"),
    [
        ("float[1, 9] x, bool flag", "n = Neg(x)  y = Where(flag, x, n)", "y = Identity(x)"),
        ("float[1, 9] x, int64[1] length", "f = Cast<to = 1>(length)  y = Mul(x, f)", "y = Mul(x, nine)"),
        ("int16[1, 400] x", "y = Cast<to = 1>(x)", "f = Cast<to = 1>(x)  y = Abs(f)"),
        ("int64[1] x", "y = Gather(table, x)", "y = Gather(short, x)"),
    ],
    ids=["a switch", "a length", "audio", "a lone id"],
)
def test_every_kind_of_input_varies(save, inputs, right, wrong):
    weights = {"nine": np.float32(9), "table": normal(100, 4), "short": normal(100, 4) * (np.arange(100) < 80)[:, None]}
    source, other = (
        save(f"g ({inputs}) => (float[] y) {{ {body} }}", f"{n}.onnx", **weights)
        for n, body in enumerate([right, wrong])
    )
    assert verdict(make_reference(source), other).startswith("refused")


def test_a_label_that_never_changes_proves_nothing_beside_scores_of_something_else(save):
    body = "<float k = {1e9}> { y = Neg(x)  over = Greater(x, k)  label = Cast<to = 7>(over) }"
    assert "'label' is constant" in make_reference(model(save, body, "float[] y, int64[] label")).skip_reason


@pytest.mark.parametrize("columns", [[14], [4, 7, 10, 13]], ids=["faces", "poses"])
def test_scores_that_never_rise_are_noticed_in_any_layout(save, columns):
    graph = """g (float[100, 15] x) => (float[100, 15] y) <float size = {640}, float k = {-10}> {
        corners = Mul(x, size)  t = Sin(x)  low = Add(t, k)  scores = Sigmoid(low)  y = Where(is_score, scores, corners)
    }"""
    path = save(graph, is_score=np.isin(np.arange(15), columns))
    assert "no score that rises" in reference_of(path, "float16").skip_reason


def test_lively_key_points_do_not_make_up_for_a_detection_score_that_never_rises(save):
    graph = "g (float[100, 11] x) => (float[100, 11] y) { t = Sin(x)  a = Add(t, b)  s = Sigmoid(a)  y = Mul(s, k) }"
    path = save(graph, b=np.float32([0] * 4 + [-10] + [0] * 6), k=np.float32([640] * 4 + [1] + [640, 640, 1] * 2))
    assert "no score that rises above the noise in column 4 " in reference_of(path, "float16").skip_reason


def test_an_integer_that_is_a_size_stays_small(save):
    path = save("g (int64[2] x) => (float[] y) { y = ConstantOfShape(x) }")
    assert max(sample["x"].max() for sample in make_reference(path).inputs) < 10


def test_a_model_that_responds_only_to_a_wide_range_gets_samples_in_it(save):
    path = model(save, "<float k = {1000}> { z = Sub(x, k)  y = Relu(z) }")
    reference = make_reference(path)
    assert reference.skip_reason == "" and all(outputs["y"].any() for outputs in reference.expected)


def test_samples_that_would_overflow_float16_are_left_out_of_its_check(save):
    path = save(
        "g (float[1, 8] x) => (float[] y) { z = MatMul(x, w)  y = MatMul(z, v) }", w=normal(8, 8) * 500, v=W["w"] / 500
    )
    assert max(sample["x"].max() for sample in reference_of(path).inputs) > 100
    assert max(sample["x"].max() for sample in reference_of(path, "float16").inputs) < 3
