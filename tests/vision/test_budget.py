"""Labelled pictures as the budget of quantization and tuning."""

import numpy as np
import pytest
from PIL import Image

import edgehaul
from edgehaul import CheckFailedError, CompileError, CompileOptions, ImageOptions, TuneOptions, UsageError
from edgehaul.performance.tuning.report import Speed
from edgehaul.performance.tuning.trials import DeviceTrials
from support.board import deploy, deploy_json

TWO_LAYERS = """g (float[1, 3, 8, 8] x) => (float[1, 3] y) {
    p = GlobalAveragePool(x)  f = Flatten(p)  h = MatMul(f, v)  y = MatMul(h, w)
}"""
EYE = np.eye(3, dtype=np.float32)
STATIC, UNIT = CompileOptions(quantize="static"), ImageOptions(std=(1,))


@pytest.fixture
def data(tmp_path):
    """Eight dull pictures of each colour, and a broken one."""
    rng = np.random.default_rng(0)
    for index, name in enumerate(["red", "green", "blue"]):
        (tmp_path / "val" / name).mkdir(parents=True)
        for number in range(8):
            colour = rng.integers(10, 80, 3) + 170 * (np.arange(3) == index)
            Image.new("RGB", (8, 8), tuple(colour.tolist())).save(tmp_path / f"val/{name}/{number}.png")
    (tmp_path / "val/blue/!.png").write_bytes(b"cut")
    return tmp_path / "val"


@pytest.fixture
def fragile(save):
    """Its classes differ by less than a step of int8 in `y`, which hardly shows as noise."""
    return save(TWO_LAYERS, "fragile/net.onnx", v=EYE, w=1 + EYE / 1000)


@pytest.fixture
def noisy(save):
    """A large channel that counts for nothing makes `h` coarse in int8, but the classes are far apart."""
    large, unused = np.full((3, 1), 32, np.float32), np.zeros((1, 3), np.float32)
    return save(TWO_LAYERS, "noisy/net.onnx", v=np.hstack([EYE, large]), w=np.vstack([4 * EYE, unused]))


@pytest.fixture
def int8_is_faster(monkeypatch):
    """Tests measure no time."""

    def time(trials, subject, plan):
        own, original = subject.manifest, trials.to_device(trials.baseline).manifest
        ratio = 2.0 if own.backend == "cpu" and own.model_files != original.model_files else 1.0
        return Speed(1 / ratio, ratio, ratio - 0.1, ratio + 0.1)

    monkeypatch.setattr(DeviceTrials, "_time", time)


def test_a_layer_stays_in_float_for_accuracy_alone(board, fragile, labels, data):
    given = {"labels": labels, "images": UNIT}
    blind = board.push(
        fragile, compile=CompileOptions(quantize="static", calibration=data / "red"), name="blind", **given
    )
    assert not blind.compiled["quantization"]["kept_in_float"] and board.evaluate("blind", data).accuracy < 0.7
    pushed = board.push(fragile, compile=STATIC, data=data, **given)
    quantization = pushed.compiled["quantization"]
    assert (quantization["quantized_nodes"], len(quantization["kept_in_float"]), pushed.check) == (1, 1, "passed")
    figures = {"metric": "top-1", "value": 0.96, "original": 0.96, "samples": 25, "measured_on": "board", "miss": ""}
    assert quantization["accuracy"] == figures and pushed.accuracy.value == 0.96
    assert not board.push(fragile, compile=STATIC, data=data, **given).changed
    lax = board.push(fragile, compile=STATIC, data=data, max_accuracy_drop=0.9, **given)
    assert lax.changed and lax.compiled["quantization"]["quantized_nodes"] == 2 and lax.accuracy.value < 0.7


def test_a_noisy_model_is_quantized_whole_only_because_it_stays_accurate(board, noisy, labels, data, tmp_path):
    flags = ["--labels", labels, "--std", "1", "--quantize", "static", "--data", data]
    strict = deploy_json("compile", noisy, "-o", tmp_path / "a.onnx", *flags, "--min-snr-db", "26")["quantization"]
    assert strict["kept_in_float"] and strict["accuracy"]["measured_on"] == "the host"
    report = deploy_json("compile", noisy, "-o", tmp_path / "b.onnx", *flags, "-d", "board")
    assert report["comparison"][0]["snr_db"] < 26 and not report["quantization"]["kept_in_float"]
    said = " ".join(deploy("push", noisy, *flags, "-d", "board", "--canary", "1").stdout.split())
    release = board.history("net").active
    assert release.manifest.compiled["quantization"]["quantized_nodes"] == 2 and release.accuracy.value == 0.96, said
    said = " ".join(deploy("push", noisy, *flags, "-d", "board").stdout.split())
    assert "top-1 0.960 on 25 pictures, where the original has 0.960; measured on board" in said
    assert "check passed" in said


def test_int8_that_costs_accuracy_is_refused_or_passed_over(board, save, labels, data):
    text = "g (float[1, 3, 8, 8] x) => (float[1, 3] y) { p = GlobalAveragePool(x)  f = Flatten(p)  y = MatMul(f, w) }"
    model, given = save(text, "net.onnx", w=1 + EYE / 1000), {"labels": labels, "images": UNIT, "data": data}
    with pytest.raises(CompileError, match=r"costs too much accuracy on board: top-1 0.\d+, a drop of 0.\d+"):
        board.push(model, compile=STATIC, **given)
    with pytest.raises(CompileError, match=r"float model itself .* top-1 0.960, and --min-accuracy is 0.99"):
        board.push(model, compile=STATIC, min_accuracy=0.99, **given)
    pushed = board.push(model, compile=CompileOptions(prefer_int8=True), **given)
    assert pushed.compiled["quantization"] is None and pushed.accuracy.value == 0.96
    assert any("is not used: quantization costs too much accuracy" in each for each in pushed.warnings)


def test_compile_refuses_data_that_it_cannot_use(noisy, labels, data, tmp_path):
    with pytest.raises(UsageError, match="budget of --quantize"):
        edgehaul.compile(noisy, tmp_path / "a.onnx", data=data, labels=labels)
    with pytest.raises(UsageError, match="no task"):
        edgehaul.compile(noisy, tmp_path / "a.onnx", STATIC, data=data)


def test_a_tuned_candidate_loses_for_its_accuracy(board, fragile, labels, data, tmp_path, int8_is_faster):
    given = {"labels": labels, "images": UNIT, "data": data, "threads": 1, "backend": "cpu"}
    tuning = board.tune(fragile, tmp_path / "tuned.onnx", TuneOptions(max_candidates=1), **given)
    original, int8 = tuning.candidates
    assert (tuning.chosen, original.task_accuracy.value, tuning.calibration_samples) == (original, 0.96, 19)
    assert int8.verdict == "over budget" and int8.accuracy.snr_db > 40 and int8.task_accuracy.value < 0.7
    assert "--max-accuracy-drop is 0.02" in int8.detail
    with pytest.raises(CheckFailedError, match=r"original itself misses.*--min-accuracy is 0.99"):
        board.tune(fragile, tmp_path / "tuned.onnx", min_accuracy=0.99, **given)
    flags = [
        "--labels",
        labels,
        "--std",
        "1",
        "--data",
        data,
        "--max-candidates",
        "1",
        "-d",
        "board",
        "--backend",
        "cpu",
    ]
    said = " ".join(deploy("tune", fragile, "-o", tmp_path / "tuned.onnx", *flags).stdout.split())
    assert "ACCURACY is top-1 on 25 labelled pictures" in said and "0.960 chosen" in said


def test_a_tuned_candidate_wins_only_by_its_accuracy(board, noisy, labels, data, tmp_path, int8_is_faster):
    given, brief = {"labels": labels, "images": UNIT, "threads": 1, "backend": "cpu"}, TuneOptions(max_candidates=1)
    assert board.tune(noisy, tmp_path / "a.onnx", brief, inputs=data / "red", **given).chosen.name == "original"
    pushed = board.push(noisy, tune=brief, data=data, **given)
    chosen = pushed.compiled["tuning"]["chosen"]
    assert chosen["name"].startswith("dynamic") and chosen["accuracy"]["snr_db"] < 40
    assert (chosen["task_accuracy"]["value"], pushed.accuracy.value, pushed.check) == (0.96, 0.96, "passed")
