import numpy as np
import pytest

from edgehaul.check import make_reference
from edgehaul_core.comparison import Tolerance
from edgehaul_core.errors import InvalidInputError, UnsupportedModelError, UsageError

NEGATE = "g (float[n, 2] x) => (float[n, 2] y) { y = Neg(x) }"
TWO_OUTPUTS = "g (float[2] x) => (float[2] a, float[2] b) { a = Neg(x) b = Abs(x) }"
X = {"x": [1.0, 2.0]}


def test_a_model_is_its_own_source(save):
    reference = make_reference(save(NEGATE))
    np.testing.assert_array_equal(reference.expected[0]["y"], -reference.inputs[0]["x"])
    assert (reference.generated, reference.skip_reason, reference.tolerance) == (True, "", Tolerance(1e-3))


def test_the_reference_does_not_rest_on_the_runtimes_rewrites(save):
    """The runtime would fold the factor into the weights, which rounds differently."""
    graph = "g (float[1, 3, 8, 8] x) => (float[1, 4, 6, 6] y) { a = Conv(x, w)  y = Mul(a, k) }"
    weights, factor = np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32), np.float32(0.3)
    scaled = make_reference(save(graph, w=weights, k=factor))
    plain = make_reference(save(graph, "plain.onnx", w=weights, k=np.float32(1)))
    np.testing.assert_array_equal(scaled.expected[0]["y"], plain.expected[0]["y"] * factor)


def test_another_source_answers_under_the_names_of_the_model(save):
    source = save("g (float[1, 2] x) => (float[1, 2] z) { z = Add(x, x) }", "source.onnx")
    reference = make_reference(save(NEGATE), source=source, inputs=[X, {"x": [3, 4]}])
    assert [outputs["y"].tolist() for outputs in reference.expected] == [[[2, 4]], [[6, 8]]]
    assert not reference.generated


def test_generated_samples_take_the_sizes_that_the_source_fixes(save):
    source = save("g (float[5, 2] x) => (float[5, 2] y) { y = Neg(x) }", "source.onnx")
    assert make_reference(save(NEGATE), source=source).expected[0]["y"].shape == (5, 2)


def test_a_rejected_size_gives_way_to_the_next(save):
    model = save("g (float[1, k] x) => (float[16, 16] y) <int64[2] s = {16, 16}> { y = Reshape(x, s) }")
    assert make_reference(model).inputs[0]["x"].shape == (1, 256)


def test_nan_gives_way_to_positive_values(save):
    model = save("g (float[1, k] x) => (float[1, 1] y, float[1, k] z) { r = Sqrt(x) y = ReduceSum(r) z = Neg(x) }")
    reference = make_reference(model)
    assert reference.inputs[0]["x"].shape == (1, 64)
    assert np.isfinite(reference.expected[0]["y"]).all()


@pytest.mark.parametrize(
    ("body", "reason", "runs"),
    [
        ("<int64[1] s = {7}> { y = Reshape(x, s) }", "do not suit", 0),
        ("{ y = RandomUniformLike(x) }", "RandomUniformLike", 1),
        ("<float r = {0.5}, bool t = {1}> { y = Dropout(x, r, t) }", "Dropout", 1),
    ],
)
def test_a_skip_says_why_and_names_the_cure(save, body, reason, runs):
    reference = make_reference(save(f"g (float[k] x) => (float[m] y) {body}"))
    assert (reference.expected, len(reference.inputs)) == ((), runs)
    assert reason in reference.skip_reason
    assert "--inputs" in reference.skip_reason


def test_the_rejection_of_real_samples_is_an_error(save):
    model = save("g (float[k] x) => (float[7] y) <int64[1] s = {7}> { y = Reshape(x, s) }")
    with pytest.raises(InvalidInputError, match="rejected"):
        make_reference(model, inputs=X)


def test_a_picture_of_an_unsuitable_size_is_refused_in_plain_words_with_the_cure(save):
    pyramid = save(
        "g (float[1, 1, h, w] x) => (float[1, 1, h, w] y) <float[4] up = {1, 1, 2, 2}>"
        '{ p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) u = Resize(p, "", up) y = Add(x, u) }'
    )
    with pytest.raises(
        InvalidInputError, match=r"the Add node .* failed: Attempting .*1, 5, 7\] .*--input-shape"
    ) as no:
        make_reference(pyramid, inputs={"x": np.ones((1, 1, 5, 7))})
    assert "onnxruntime" not in str(no.value)


def test_expected_outputs_may_be_a_subset_of_any_shape(save):
    reference = make_reference(save(TWO_OUTPUTS), inputs=X, expected={"b": [1, 2, 3]})
    assert {name: array.tolist() for name, array in reference.expected[0].items()} == {"b": [1, 2, 3]}


def test_expected_outputs_get_a_missing_batch_axis_as_inputs_do(save):
    assert make_reference(save(NEGATE), inputs=X, expected={"y": [-1.0, -2.0]}).expected[0]["y"].shape == (1, 2)


def test_an_expected_index_is_held_to_equality_though_it_was_saved_as_a_float(save):
    model = save("g (int64[2] x) => (int64[2] y) { y = Neg(x) }")
    reference = make_reference(model, inputs={"x": [5000, 7]}, expected={"y": [-5001.0, -7.0]})
    assert not reference.judge([{"y": np.array([-5000, -7])}])[0].passed


def test_a_bare_array_is_the_only_output(save, tmp_path):
    np.save(tmp_path / "y.npy", [[0, 0]])
    assert list(make_reference(save(NEGATE), inputs=X, expected=tmp_path / "y.npy").expected[0]) == ["y"]
    with pytest.raises(InvalidInputError, match=r"y\.npy: .*The model gives a: .*; b: "):
        make_reference(save(TWO_OUTPUTS), inputs=X, expected=tmp_path / "y.npy")


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"expected": {"a": [0]}}, UsageError, "needs --inputs"),
        ({"tolerance": -1}, UsageError, "--tolerance"),
        ({"tolerance": float("nan")}, UsageError, "--tolerance"),
        ({"inputs": X, "expected": {"c": [0]}}, InvalidInputError, "do not match"),
        ({"inputs": X, "expected": {}}, InvalidInputError, "no tensor"),
        ({"inputs": [X, X], "expected": {"a": [0]}}, InvalidInputError, "--expected holds 1"),
    ],
)
def test_contradictions_are_refused(save, arguments, kind, message):
    with pytest.raises(kind, match=message):
        make_reference(save(TWO_OUTPUTS), **arguments)


def test_expected_outputs_need_no_runtime_on_the_host(save):
    model = save("g (float[2] x) => (float[2] y) { y = NoSuchOperator(x) }")
    assert make_reference(model, inputs=X, expected={"y": [3.0, 4.0]}).skip_reason == ""


@pytest.mark.parametrize(("to", "relative"), [(10, 1e-2), (11, 1e-3)])
def test_float16_is_found_behind_float32_edges(save, to, relative):
    model = save(f"g (float[2] x) => (float[2] y) {{ h = Cast<to = {to}>(x) y = Cast<to = 1>(h) }}")
    assert make_reference(model).tolerance == Tolerance(relative)


@pytest.mark.parametrize(
    ("name", "given", "tolerance"),
    [
        ("onnx/squeezenet_fp16.onnx", None, Tolerance(1e-2)),
        ("om/vae_tf.om", None, Tolerance(1e-2)),
        ("om/vae_tf.om", 0.0, Tolerance(0.0)),
        ("onnx/kws_int8_qdq.onnx", None, Tolerance(min_snr_db=26, zero_points={"Identity": -128})),
        ("onnx/kws_int8_qdq.onnx", 0.1, Tolerance(0.1, min_snr_db=20, zero_points={"Identity": -128})),
    ],
)
def test_the_tolerance_follows_the_precision(data, name, given, tolerance):
    assert make_reference(data / name, tolerance=given).tolerance == tolerance


def test_a_bare_om_is_skipped_but_can_still_be_run(data):
    reference = make_reference(data / "om/minifasnet_v2.om")
    assert (reference.expected, reference.inputs[0]["data"].nbytes) == ((), 9600)
    assert "--source" in reference.skip_reason


def test_an_om_gets_its_reference_under_its_decorated_names(data):
    reference = make_reference(data / "om/nanotrack_head_ss928.om", source=data / "om/nanotrack_head_ss928.onnx")
    assert list(reference.expected[0]) == ["Conv_56:0:output1", "Exp_88:0:output2"]


@pytest.mark.parametrize(
    ("model", "source", "message"),
    [
        ("om/nanotrack_head_ss928.om", "om/nanotrack_head_310b.onnx", r"\[1, 96, 8, 8\].*\[1, 48, 8, 8\]"),
        ("om/nanotrack_head_ss928.om", "om/vae_tf.om", "not ONNX"),
        ("om/vae_tf.om", "om/vae_tf.om", "not ONNX"),
        ("onnx/superres_custom_ops.onnx", None, "custom operator"),
        ("onnx/superres_espcn.onnx", None, "opset"),
    ],
)
def test_an_unusable_source_is_refused(data, model, source, message):
    with pytest.raises(UnsupportedModelError, match=message):
        make_reference(data / model, source=source and data / source)
