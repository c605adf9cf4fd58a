"""Wrong models that look right to a simpler check, pushed to a real agent with default settings."""

import json

import numpy as np
import pytest
from onnxruntime import quantization
from PIL import Image

import edgehaul
from edgehaul import CompileOptions, ImageOptions, TuneOptions
from edgehaul.check import load_on_host
from edgehaul_core.errors import CheckFailedError, InvalidInputError, UsageError
from support import models
from support.board import Board, deploy, deploy_json
from support.verdicts import normal

LINEAR = "g (float[n, 16] x) => (float[n, 10] y) { y = Gemm(x, w, b) }"
MASK = np.float32([-1e9] + [0] * 9)
CENTRING = "g (float[n, 8] x) => (float[n, 4] y) {{ m = MatMul(x, w)  u = ReduceMean<axes = {}>(m)  y = Sub(m, u) }}"
LOOKUP = "g (int64[batch, seq] input_ids) => (float[] y) { y = Gather(e, input_ids) }"
THRESHOLD = """g (float[16] x) => (float[] boxes, int64 count) <float k = {300}> {
    m = MatMul(x, w)  keep = Greater(m, k)  boxes = Compress(m, keep)  count = Size(boxes)
}"""
MASKING = "g (float[n, t] x, float[n, t] mask) => (float[n, t] y) {{ y = {} }}"
PAIRS = {
    "masked_logit": [(LINEAR, {"w": normal(16, 10, seed=seed), "b": MASK}) for seed in (0, 1)],
    "rows_mixed": [(CENTRING.format(axes), {"w": normal(8, 4)}) for axes in ("[1]", "[0, 1]")],
    "embedding_rows": [(LOOKUP, {"e": normal(1000, 8) * (np.arange(1000) < kept)[:, None]}) for kept in (1000, 2)],
    "nothing_detected": [(THRESHOLD, {"w": np.abs(normal(16, 8, seed=seed))}) for seed in (0, 1)],
    "ignored_mask": [(MASKING.format(body), {}) for body in ("Mul(x, mask)", "Identity(x)")],
}
DETECTOR = """g (float[1, 3, 32, 32] x) => (float[1, 7, 64] y) <float size = {640}, int64[3] shape = {1, -1, 64}> {
    c = Conv<strides = [4, 4]>(x, k)  f = Relu(c)
    b = Conv(f, wb)  unit = Sigmoid(b)  boxes = Mul(unit, size)  s = Conv(f, ws, bias)  scores = Sigmoid(s)
    all = Concat<axis = 1>(boxes, scores)  y = Reshape(all, shape)
}"""
DEAD = "g (float[n, 4] x) => (float[n, 4] y) { y = Sub(x, x) }"


def int8_of(source, name="int8.onnx", samples=None):
    """By ONNX Runtime's own quantizer."""
    path = source.with_name(name)
    if samples is None:
        # Signed weights saturate on x86 processors without VNNI.
        quantization.quantize_dynamic(source, path, weight_type=quantization.QuantType.QUInt8)
    else:
        left = iter(samples)
        reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(left, None)})
        quantization.quantize_static(source, path, reader(), per_channel=True)
    return path


def product(save, seed=0, name="model.onnx"):
    return save("g (float[1, 64] x) => (float[1, 10] y) { y = MatMul(x, w) }", name, w=normal(64, 10, seed=seed))


@pytest.mark.parametrize("case", PAIRS)
def test_a_wrong_model_is_refused_by_the_host_and_by_the_device(board, save, case):
    source, wrong = (save(graph, f"{n}.onnx", **weights) for n, (graph, weights) in enumerate(PAIRS[case]))
    right = board.push(source, name="net")
    assert (right.check, right.check_sample_kind) == ("passed", "generated")
    with pytest.raises(CheckFailedError, match=r"generated samples.*on sample \d.*Version 1 is still serving"):
        board.push(wrong, name="net", source=source)
    with pytest.raises(CheckFailedError, match=r"on the device.*on sample \d"):
        board.push(wrong, name="net", source=source, compile=False)


def test_int8_whose_scores_vanish_beside_the_boxes_is_refused_and_ours_keeps_them(board, save):
    shapes = {"k": (16, 3, 4, 4), "wb": (4, 16, 1, 1), "ws": (3, 16, 1, 1)}
    weights = {name: normal(*shape, scale=0.3) for name, shape in shapes.items()}
    source = save(DETECTOR, bias=np.full(3, -1, np.float32), **weights)
    samples = [{"x": np.random.default_rng(seed).random((1, 3, 32, 32), np.float32)} for seed in range(4)]
    with pytest.raises(CheckFailedError, match=r"real samples.*rows 4 to 6.*scores cross"):
        board.push(int8_of(source, samples=samples), source=source, inputs=samples)
    ours = board.push(source, compile=CompileOptions(prefer_int8=True, calibration=samples))
    assert (ours.check, ours.check_sample_kind, ours.compiled["quantization"]["method"]) == ("passed", "real", "static")


def test_int8_on_generated_samples_is_refused_if_unrelated_and_skipped_if_it_agrees(board, save):
    source = product(save)
    with pytest.raises(CheckFailedError, match=r"signal-to-noise ratio -?\d\.\d dB"):
        board.push(int8_of(product(save, 1, "other.onnx")), source=source)
    result = board.push(int8_of(source), source=source)
    assert (result.check, result.check_sample_kind) == ("skipped", "generated") and "--inputs" in result.check_reason
    assert board.push(source, compile=CompileOptions(quantize="dynamic")).check == "skipped"
    assert board.push(int8_of(source), source=source, inputs={"x": normal(1, 64)}).check == "passed"


@pytest.mark.parametrize("highest", [1, 255])
def test_sound_int8_is_not_refused_for_the_range_of_generated_samples(board, save, highest):
    source, samples = product(save), [{"x": np.random.default_rng(n).random((1, 64), "f") * highest} for n in range(8)]
    assert board.push(int8_of(source, samples=samples), source=source).check == "skipped"


@pytest.mark.parametrize("inputs", [None, {"x": models.X}])
def test_a_model_that_gives_only_nan_is_refused_though_its_reference_agrees(board, tmp_path, inputs):
    with pytest.raises(CheckFailedError, match="'y' is all NaN on every"):
        board.push(models.scaling(tmp_path / "net.onnx", np.nan), inputs=inputs)
    assert board.models() == []


def test_int8_is_not_preferred_on_generated_samples(board, save):
    result = board.push(product(save), compile=CompileOptions(prefer_int8=True))
    assert (result.check, result.compiled["quantization"]) == ("passed", None)
    assert "int8 was preferred" in result.warnings[0] and "--inputs" in result.warnings[0]


@pytest.fixture
def loud_feature(save):
    """One hidden feature is 300 times the others and counts for nothing in the scores, so int8 drowns those."""
    graph = """g (float[500, 32] x) => (float[500, 8] y) <float size = {640}> {
        h = MatMul(x, w)  b = MatMul(h, wb)  unit = Sigmoid(b)  boxes = Mul(unit, size)
        s = MatMul(h, ws)  scores = Sigmoid(s)  y = Concat<axis = 1>(boxes, scores)
    }"""
    w, ws = normal(32, 64, scale=0.12), normal(64, 4, seed=1, scale=0.5)
    w[:, 0] *= 300
    ws[0] = 0
    return save(graph, w=w, ws=ws, wb=normal(64, 4, seed=2, scale=0.002))


def score_error(source, answer, sample):
    return np.abs(answer["y"] - load_on_host(source, optimize=False).run(sample)["y"])[:, 4:].max()


def test_the_quantizer_keeps_in_float_what_the_scores_need(board, loud_feature):
    sample = {"x": normal(500, 32, seed=3)}
    result = board.push(loud_feature, inputs=sample, compile=CompileOptions(prefer_int8=True))
    assert result.check == "passed" and "s" in result.compiled["quantization"]["kept_in_float"]
    assert score_error(loud_feature, board.run("model", sample), sample) <= 0.05


def test_the_tuner_does_not_take_a_good_ratio_for_good_scores(board, loud_feature, tmp_path):
    samples = [{"x": normal(500, 32, seed=seed)} for seed in (3, 4)]
    options = TuneOptions(max_candidates=1)
    tuning = board.tune(loud_feature, tmp_path / "tuned.onnx", options, inputs=samples, backend="cpu")
    candidate = tuning.candidates[1]
    assert (
        candidate.accuracy.snr_db > 40 and candidate.verdict == "over budget" and "columns 4 to 7" in candidate.detail
    )


def test_compare_judges_parts_too(board, loud_feature):
    found = board.compare_layers(
        int8_of(loud_feature), source=loud_feature, inputs={"x": normal(500, 32)}, compile=False
    )
    assert found.diverged and "columns 4 to 7" in found.outputs[0].detail and found.sample_kind == "real"


def test_a_skipped_check_serves_but_replaces_a_checked_release_only_when_waived(board, save, old):
    dead = save(DEAD)
    result = board.push(dead, name="net")
    assert result.check == "skipped" and "constant" in result.check_reason
    board.push(old)
    with pytest.raises(CheckFailedError, match=r"version 2 was checked.*--no-check"):
        board.push(dead, name="net")
    assert board.push(dead, name="net", check=False).check_sample_kind is None


def test_a_required_check_refuses_what_would_be_skipped_even_if_it_serves_already(board, save, old):
    dead = save(DEAD)
    for _ in range(2):
        assert "a check is required" in deploy("push", dead, "-d", "board", "--require-check", expect=1).stderr
        board.push(dead)
    assert board.push(old).check == "passed"
    assert not board.push(old, require_check=True).changed
    with pytest.raises(UsageError, match="contradicts"):
        board.push(old, require_check=True, check=False)


def test_a_device_file_or_a_fleet_file_requires_a_check(home, monkeypatch, board, save, old, tmp_path):
    dead = save(DEAD)
    with Board(home, "strict", monkeypatch, "require_check = true") as strict:
        for keywords in ({}, {"check": False}):
            with pytest.raises(CheckFailedError, match="a check is required"):
                strict.push(dead, **keywords)
        assert strict.push(old).check == "passed"
    (fleet := tmp_path / "fleet.toml").write_text(FLEET)
    assert "a check is required" in json.dumps(deploy_json("apply", fleet, "--yes", expect=1))
    assert board.models() == []


FLEET = '[[model]]\nfile = "model.onnx"\ndevices = ["board"]\nrequire_check = true\n'


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for seed in range(4):
        Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)).save(
            folder / f"{seed}.png"
        )
    return folder


@pytest.mark.parametrize("compiled_first", [False, True])
def test_a_range_that_calibration_assumed_is_told_and_enforced(board, pictures, tmp_path, compiled_first):
    model = models.convolutional(tmp_path / "net.onnx")
    options = CompileOptions(quantize="static", calibration=pictures)
    if compiled_first:
        report = edgehaul.compile(model, model := tmp_path / "int8.onnx", options)
        assert any("from 0 to 1" in warning for warning in report.warnings)
    result = board.push(model, name="net", compile=compiled_first or options)
    assert result.check == "passed" and sum("from 0 to 1" in warning for warning in result.warnings) == 1
    assert board.history("net").active.manifest.to_data()["assumed_range"] == {"input": "x", "low": 0, "high": 1}
    unit = np.random.default_rng(0).random((1, 3, 16, 16))
    assert board.run("net", {"x": unit})["y"].shape == (1, 16, 1, 1)
    for scaled in (255 * unit, 2 * unit - 1):
        with pytest.raises(InvalidInputError, match=r"assumed to be scaled from 0 to 1.*--mean"):
            board.run("net", {"x": scaled})


def test_a_range_that_the_user_gives_is_not_questioned(board, pictures, tmp_path):
    options = CompileOptions(quantize="static", calibration=pictures)
    result = board.push(models.convolutional(tmp_path / "net.onnx"), compile=options, images=ImageOptions(std=(1.0,)))
    assert not any("assumed" in warning for warning in result.warnings)
    assert board.history("net").active.manifest.assumed_range is None


def test_what_a_folder_holds_besides_samples_is_counted_aloud(board, pictures, tmp_path):
    (pictures / "more").mkdir()
    (pictures / "a.heic").touch()
    (pictures / ".DS_Store").touch()
    model, flags = models.convolutional(tmp_path / "net.onnx"), ("--inputs", pictures, "-d", "board")
    for command in (("push", model), ("push", model), ("run", "net"), ("compile", model, "-o", tmp_path / "o.onnx")):
        said = " ".join(deploy(*command, *flags).stderr.split())
        assert "left out 2 of the 6 entries" in said and "a.heic, more/" in said


def test_outputs_that_expected_leaves_out_are_named_as_not_compared(board, save):
    path = save("g (float[1, 4] x) => (float[1, 4] y, float[1, 4] z) { y = Neg(x)  z = Abs(x) }")
    (warning,) = board.push(path, inputs={"x": models.X}, expected={"y": -models.X}).warnings
    assert "only 'y'" in warning
    with pytest.raises(InvalidInputError, match="that output is float32"):
        board.push(path, inputs={"x": models.X}, expected={"y": [["a"] * 4]})


def test_a_seeded_generator_starts_anew_after_the_check(board, save):
    path = save("g (float[1, 4] x) => (float[1, 4] y) { y = RandomUniformLike<seed = 3.0>(x) }")
    board.push(path)
    first = load_on_host(path, optimize=True).run({"x": models.X})["y"]
    np.testing.assert_array_equal(board.run("model", {"x": models.X})["y"], first)
