"""Health reasons from live traffic: failing requests, NaN and input drift."""

import numpy as np
import pytest
from PIL import Image

from edgehaul_agent.live.agreement import agree
from edgehaul_agent.live.drift import InputDrift
from edgehaul_agent.worker.input_summary import summarize
from edgehaul_core.metrics.device import DeviceLabels, samples_of
from support import models, vision
from support.board import deploy, wait_until
from support.live import send
from support.models import X

RANDOM = np.random.default_rng(0)
SCALES = {"0 to 1": (0, 1), "-1 to 1": (0.5, 0.5), "0 to 255": (0, 1 / 255), "ImageNet": ([0.49, 0.46, 0.41], 0.225)}


def reason_of(board, code):
    status = wait_until(lambda: (status := board.status()) and code in status.reason_codes and status)
    assert status.state == "degraded"
    return " ".join(status.reasons)


def test_a_model_that_rejects_most_requests_degrades_its_device_and_logs_each_error_once(board, old, tmp_path):
    board.push(old)
    np.save(tmp_path / "good.npy", X)
    for _ in range(6):
        with pytest.raises(Exception, match="image"):
            board._client.infer("net", {"image": X}, live=False)
    send(board, *[{"x": X}] * 20, *[{"image": X}] * 4)
    assert board.status().state == "healthy"
    send(board, *[{"image": X}] * 50, *({"x": np.ones((1, 5 + n), np.float32)} for n in range(50)))
    assert "net failed 104 of 124 live requests" in reason_of(board, "requests_failing")
    wait_until(lambda: len(board.model().errors) == 2)
    assert deploy("logs", "net", "-d", "board").stdout.count("a live request failed") == 2
    send(board, *[{"x": X}] * 100)
    assert board.status().state == "healthy"


def test_nan_degrades_unless_the_samples_have_it_too(board, save):
    model = save("g (float[n, 4] x) => (float[n, 4] y) { y = Sqrt(x) }", "net.onnx")
    board.push(model, inputs=[{"x": X}, {"x": X - 2}])
    send(board, {"x": X - 3})
    wait_until(lambda: board.model().recent_requests)
    assert board.status().state == "healthy"
    board.push(model, inputs={"x": X}, probation_s=0)
    send(board, {"x": -X})
    assert "with NaN, in its output 'y'" in reason_of(board, "nan_answers")


def test_inputs_in_another_range_are_a_reason_and_a_metric(board, tmp_path):
    model = models.save(tmp_path / "net.onnx", vision.COLOURS, w=np.eye(3, dtype=np.float32))
    pictures = [{"x": RANDOM.random((1, 3, 8, 8), np.float32)} for _ in range(9)]
    board.push(model, inputs=pictures[:3])
    send(board, *pictures[3:])
    wait_until(lambda: board.model().input_drift is not None)
    assert board.model().input_drift < 1 and board.status().state == "healthy"
    send(board, *({"x": each["x"] * 255} for each in pictures))
    assert "input 'x' holds values from" in reason_of(board, "input_drift")
    samples = samples_of(DeviceLabels("board"), board._client.health())
    assert [sample.value > 100 for sample in samples if sample.family == "model_input_drift"] == [True]


def test_a_black_camera_is_noticed_behind_predict_too(board, tmp_path):
    model = models.save(tmp_path / "net.onnx", vision.COLOURS, w=np.eye(3, dtype=np.float32))
    board.push(model, task="classify", inputs={"x": RANDOM.random((1, 3, 8, 8), np.float32)})
    for _ in range(5):
        board.predict("net", vision.encoded(Image.new("RGB", (64, 48)), "JPEG"))
    assert "black or covered camera" in reason_of(board, "input_drift")


def drift_of(samples, live):
    drift = InputDrift([summarize({"x": each}) for each in samples])
    for each in live:
        drift.add(summarize({"x": each}))
    return drift.now().text


@pytest.mark.parametrize("scale", SCALES)
def test_changes_of_scene_are_no_drift_but_a_broken_camera_or_scale_is(data, scale):
    photos = [np.asarray(Image.open(file).resize((96, 96))) / 255 for file in sorted(data.glob("vdsr/set5/*.bmp"))]

    def scaled(pictures, name=scale):
        mean, deviation = SCALES[name]
        return [np.float32((each - mean) / deviation).transpose(2, 0, 1)[None] for each in pictures]

    for samples in (scaled(photos[:2]), scaled([photo / 2 for photo in photos[:1]])):
        for scene in (
            photos,
            [p / 5 for p in photos],
            [np.minimum(2 * p, 1) for p in photos],
            [0.5 + p / 4 for p in photos],
        ):
            assert drift_of(samples, scaled(scene * 5)) == ""
    samples = scaled(photos[:2])
    assert "black" in drift_of(samples, scaled(RANDOM.random((9, 96, 96, 3)) / 100))
    assert "frozen" in drift_of(samples, scaled(photos[3:4] * 20))
    assert "holds values from" in drift_of(samples, scaled(photos, "0 to 1" if scale == "0 to 255" else "0 to 255"))


def test_a_picture_with_nan_is_not_a_black_camera():
    pictures = RANDOM.random((6, 1, 3, 8, 8), np.float32)
    pictures[1:, 0, :, 0, 0] = np.nan
    assert drift_of(pictures[:1], pictures[1:]) == ""


def test_quiet_and_loud_sound_is_no_drift():
    samples, live = ([np.float32(RANDOM.normal(0, gain, (1, 512))) for gain in gains] for gains in ([0.1], [0, 0, 0.5]))
    assert drift_of(samples, live * 3) == drift_of(samples, live[:1] * 30) == ""


def test_a_detector_that_finds_nothing_does_not_agree_by_its_background():
    nothing = np.tile(np.float32([0.99, 0.01]), (1, 4000, 1))
    faces = nothing.copy()
    faces[0, :8] = 0.1, 0.9
    assert agree({}, {"y": faces}, {"y": faces * 0.999}, classifies=False)
    assert not agree({}, {"y": faces}, {"y": nothing}, classifies=False)
