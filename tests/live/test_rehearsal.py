"""What a device keeps of live traffic, and what a new release must do with it before it serves."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from PIL import Image

from edgehaul_core.errors import AccessDeniedError, CheckFailedError, GateFailedError, NotFoundError
from support import models, vision
from support.board import Board, deploy, deploy_json
from support.live import CRASH_ON_13, POISON, keeps, row, send, traffic
from support.models import X


def by_triton(kind, address):
    with kind.InferenceServerClient(address) as client:
        client.infer("net", [kind.InferInput("x", [1, 4], "FP32").set_data_from_numpy(X)])


@pytest.mark.parametrize("path", ["direct", "grpc", "http"])
def test_a_renamed_input_is_refused_after_traffic_on_any_path(board, old, renamed, path):
    board.push(old)
    if path == "direct":
        send(board, {"x": X})
    else:
        with board.forward() if path == "grpc" else board.forward_http() as address:
            by_triton(getattr(tritonclient, path), address.removeprefix("http://"))
    keeps(board, 1)
    with pytest.raises(CheckFailedError, match=r"fails 1 of 1 live requests.*--allow-breaking.*Version 1 is still"):
        board.push(renamed)
    assert board.factor() == 2


def test_without_live_traffic_a_changed_interface_warns_before_the_switch(board, old, renamed):
    board.push(old)
    deploy("run", "net", "-d", "board")
    deploy("profile", "net", "-d", "board", "--runs", 5, "--no-layers")
    serving = []
    pushed = board.push(renamed, on_progress=lambda step: step.is_warning and serving.append(board.model().version))
    assert (serving, pushed.version, pushed.rehearsal) == ([1], 2, None) and "the inputs changed" in pushed.warnings[0]


def test_the_result_says_how_far_the_releases_agree(board, old, new, tmp_path):
    board.push(old)
    send(board, {"x": X}, {"x": X}, {"x": 0 * X}, {"x": np.tile(X, (2, 1))})
    keeps(board, 3)
    close = board.push(models.scaling(tmp_path / "close" / "net.onnx", 2.01)).rehearsal
    assert (close.requests, close.failures, close.agreement) == (3, 0, 1)
    assert "rehearsal: 3 live requests, none failed, 33.3% of" in deploy("push", new, "-d", "board").stdout


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (
            "g (float[n, 4] x) => (float[n, 4] y) { k = Constant<value = float {50}>()  s = Add(x, k)  y = Sqrt(s) }",
            "NaN",
        ),
        ("g (float[n, 4] x) => (float[n, 4] z) { z = Add(x, x) }", "no output 'y'"),
    ],
)
def test_nan_and_a_lost_output_are_refused(board, old, save, graph, cause):
    board.push(old)
    send(board, {"x": X}, {"x": -100 * X})
    keeps(board, 2)
    with pytest.raises(CheckFailedError, match=cause):
        board.push(save(graph, "net.onnx"), inputs={"x": X})


def test_a_crash_is_refused_unless_allowed_and_a_rollback_only_warns(board, old, new):
    board.inject("worker", CRASH_ON_13.format(only=2))
    board.push(old)
    send(board, POISON)
    keeps(board, 1)
    with pytest.raises(CheckFailedError, match="SIGABRT"):
        board.push(new, threads=2)
    assert "SIGABRT" in board.push(new, threads=2, allow_breaking=True).warnings[0] and board.factor() == 3
    board.push(old, probation_s=0)
    send(board, POISON)
    keeps(board, 2)
    assert "SIGABRT" in board.rollback("net").warnings[0] and board.factor() == 3


def test_a_rare_form_and_a_rare_value_outlast_a_flood(board, old, tmp_path):
    board.push(old)
    send(board, {"x": 1000 * X}, *({"x": X + n / 100} for n in range(500)), {"x": np.tile(X, (7, 1))})
    keeps(board, 8)
    kept = [np.load(file)["x"] for file in board.capture("net", tmp_path / "kept", count=9, wait_s=0.5)]
    assert {each.shape for each in kept} == {(1, 4), (7, 4)} and max(each.max() for each in kept) == 4000


def test_requests_stay_off_the_disk_and_zero_keeps_none(home, monkeypatch, board, old, renamed, tmp_path):
    secret = np.frombuffer(b"a secret picture", np.float32).reshape(1, 4)
    board.push(old)
    send(board, {"x": secret})
    keeps(board, 1)
    assert not [file for file in home.rglob("*") if file.is_file() and secret.tobytes() in file.read_bytes()]
    with Board(home, "private", monkeypatch, "recent_requests = 0") as private:
        private.push(old)
        send(private, {"x": X})
        with pytest.raises(AccessDeniedError, match="recent_requests"):
            private.capture("net", tmp_path / "none")
        assert private.push(renamed).rehearsal is None


def test_captured_requests_serve_as_samples(board, old, new, tmp_path):
    board.push(old)
    with pytest.raises(NotFoundError, match="no live request"):
        board.capture("net", folder := tmp_path / "samples", wait_s=0)
    with traffic(board, lambda n: {"x": X + n}):
        files = deploy_json("capture", "net", "-d", "board", "-o", folder, "--count", 12)["devices"][0]["files"]
    assert len({np.load(file)["x"].tobytes() for file in files}) == 12
    assert len(board.capture("net", folder)) + 12 == len(list(folder.iterdir()))
    assert board.push(new, inputs=folder).check_sample_kind == "real"


def test_pictures_are_captured_as_pictures_and_rehearsed_by_their_labels(board, tmp_path):
    same, swapped = (
        models.save(tmp_path / name / "net.onnx", vision.COLOURS, w=np.float32(weights))
        for name, weights in (("same", np.eye(3)), ("swapped", np.eye(3)[::-1]))
    )
    board.push(same, task="classify")
    board.predict("net", red := vision.encoded(Image.new("RGB", (20, 20), vision.RED)))
    board.predict("net", np.full((9, 9, 3), (0, 255, 9), np.uint8), bgr=True)
    keeps(board, 2)
    frame, file = board.capture("net", tmp_path / "pictures")
    assert file.read_bytes() == red and Image.open(frame).getpixel((0, 0)) == (9, 255, 0)
    assert board.push(swapped, task="classify").rehearsal.agreement == 0.5
    with pytest.raises(CheckFailedError, match="has no task"):
        board.push(same)


def test_a_shadow_reports_and_gates(board, old, new, tmp_path):
    board.push(old)
    with pytest.raises(GateFailedError, match="no live request came"):
        board.push(new, shadow_s=0.2, min_agreement=0.5)
    with traffic(board, lambda n: {"x": X + n}):
        refusal = deploy("push", new, "-d", "board", "--shadow", 1, "--min-agreement", 0.9, expect=1).stderr
        assert "missed --min-agreement 0.9" in refusal and board.factor() == 2
        close = models.scaling(tmp_path / "close" / "net.onnx", 2.01)
        shadow = board.push(close, shadow_s=1, min_agreement=0.9).shadow
    assert (
        shadow.requests and (shadow.failures, shadow.agreement) == (0, 1) and shadow.p50_ms and shadow.previous_p50_ms
    )


def test_a_shadow_finds_what_no_request_was_kept_for(home, monkeypatch, tables):
    with Board(home, "board", monkeypatch, "recent_requests = 0") as board:
        board.push(tables[0])
        with traffic(board, lambda _: row(50)), pytest.raises(CheckFailedError, match="fails 1 of 1"):
            board.push(tables[1], shadow_s=60)
