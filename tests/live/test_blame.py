"""What may count against a release, and what a device does when it cannot tell."""

import os
import signal

import numpy as np
import pytest

import edgehaul
from edgehaul_agent.live.agreement import agree, with_new_nan
from edgehaul_client import picture_request
from edgehaul_core.bfloat16 import pack
from edgehaul_core.errors import GateFailedError, InvalidInputError
from edgehaul_core.inference import InferRequest
from support import models, vision
from support.board import wait_until
from support.live import CRASH_ON_13, POISON, keeps, row, send, traffic
from support.models import X
from support.tflite_files import write_accumulator

NO_ROOM = "from edgehaul_agent.sensors import memory\nmemory.available_bytes = lambda: 50 * 2**20"


def stays(board):
    """Version 2 serves with nothing against it, once every failed request has been judged."""
    wait_until(lambda: (model := board.model()).version == 1 or (model.errors and not model.probation.unjudged))
    return board.model().version == 2 and not board.model().probation.failures


def test_a_crash_is_not_blamed_on_the_callers_earlier_request_in_another_lane(board, old, new):
    board.inject("worker", CRASH_ON_13.format(only=None))
    board.push(old)
    board.push(new, concurrency=4)
    send(board, POISON, *[{"x": X}] * 50, POISON)
    assert board.factor() == 3 and stays(board)


def test_a_type_that_both_releases_refuse_does_not_count(board, old, new):
    board.push(old)
    board.push(new)
    for _ in range(2):
        with pytest.raises(InvalidInputError, match="bfloat16"):
            board._client.request_inference(InferRequest("net", "", {"x": pack(X)}, {}))
    assert stays(board)


def test_an_output_that_both_releases_lack_does_not_count(board, tmp_path):
    for factor in (1, 2):
        model = models.save(tmp_path / "net.onnx", vision.COLOURS, w=factor * np.eye(3, dtype=np.float32))
        board.push(model, task="classify")
    request = picture_request(np.zeros((9, 9, 3), np.uint8), None, False)
    for _ in range(2):
        with pytest.raises(InvalidInputError, match="no output named"):
            board._client.request_inference(InferRequest("net", "", request, {"label": 0}))
    assert stays(board)


def test_nan_that_a_caller_sent_may_spread_further_in_the_new_release():
    earlier, new = {"y": np.float32([np.nan, 1])}, {"y": np.float32([np.nan, np.nan])}
    assert with_new_nan({"x": X}, earlier, new) == ["y"]
    assert with_new_nan({"x": X * np.nan}, earlier, new) == []
    assert with_new_nan({"x": X * np.nan}, {"y": np.float32([0, 1])}, new) == ["y"]


def test_nan_that_a_caller_left_in_a_models_state_does_not_count(board, tmp_path):
    model = write_accumulator(tmp_path / "net.tflite")
    board.push(model)
    board.push(model, threads=1)
    send(board, {"x": X * np.nan}, *[{"x": X}] * 8)
    assert stays(board) and "nan_answers" in board.status().reason_codes


def test_a_model_that_keeps_state_has_no_agreement(board, tmp_path):
    board.push(model := write_accumulator(tmp_path / "net.tflite"))
    with traffic(board, lambda n: {"x": X + n}):
        keeps(board, 8)
        with pytest.raises(GateFailedError, match="keeps state"):
            board.push(model, threads=1, shadow_s=60, min_agreement=0.9)
        pushed = board.push(model, threads=1, shadow_s=0.5)
    assert (pushed.rehearsal.agreement, pushed.shadow.agreement, pushed.warnings) == (None, None, ())


def test_classes_are_compared_whatever_axes_follow_them():
    scores = np.float32([1, 5, 2]).reshape(1, 3, 1, 1)
    assert agree({}, {"y": scores}, {"y": 2 * scores}, classifies=True)
    assert not agree({}, {"y": scores}, {"y": -scores}, classifies=True)


def test_a_rejection_counts_although_both_releases_pad_with_nan(board, tmp_path):
    graph = "g (int64[1] i) => (float[1, 4] y) { y = Gather(w, i) }"
    for rows in (100, 10):
        padded = np.tile(np.float32([1, 2, 3, np.nan]), (rows, 1))
        board.push(models.save(tmp_path / "net.onnx", graph, w=padded), inputs=row(1))
    send(board, row(50), row(60))
    wait_until(lambda: board.model().automatic_rollback, 10)


def test_a_request_that_exhausts_the_memory_does_not_prevent_a_rollback(board, old, new):
    board.inject("worker", CRASH_ON_13.format(only=2).replace("os.abort()", "bytearray(2**60)"))
    board.push(old, threads=2)
    board.push(new)
    send(board, POISON)
    keeps(board, 1)
    assert "memory" in board.rollback("net").warnings[0] and board.factor() == 2


def test_a_soak_fails_if_most_requests_do_and_the_earlier_release_cannot_be_asked(board, tables):
    board.inject("agent", NO_ROOM)
    board.push(tables[0])
    with traffic(board, lambda _: row(50 if board.model().version == 2 else 1)):
        rollout = edgehaul.roll_out([board], tables[1], edgehaul.RolloutOptions(soak_s=4)).rollout
    assert rollout.state == "stopped" and "live requests" in rollout.reason
    assert "could not be tried on version 1" in board.log_text()


def test_allowed_breakage_does_not_excuse_nan_in_a_soak(board, old, save):
    board.push(old)
    model = save("g (float[n, 4] x) => (float[n, 4] y) { y = Sqrt(x) }", "net.onnx")
    with traffic(board, lambda _: {"x": -X}):
        options = edgehaul.RolloutOptions(soak_s=3)
        rollout = edgehaul.roll_out([board], model, options, inputs={"x": X}, allow_breaking=True).rollout
    assert rollout.state == "stopped" and "NaN" in rollout.reason


def test_a_rollback_that_fails_is_tried_again(board, old, new):
    board.push(old, threads=2)
    board.push(new)
    board.inject("worker", CRASH_ON_13.format(only=2).replace('x["x"].flat[0] == 13', "True"))
    for restarts in range(3):
        os.kill(wait_until(lambda: (m := board.model()).restarts == restarts and m.worker_pid), signal.SIGKILL)  # noqa: B023
    wait_until(lambda: any("cannot roll back" in reason for reason in board.status().reasons))
    board.inject("worker", "")
    assert wait_until(lambda: board.model().automatic_rollback).to_version == 1 and board.factor() == 2


def test_a_rollback_that_fails_and_stops_the_model_is_not_tried_again(board, old, renamed):
    board.inject("agent", NO_ROOM)
    board.push(old, threads=2)
    board.push(renamed)
    board.inject("worker", CRASH_ON_13.format(only=2).replace('x["x"].flat[0] == 13', "True"))
    send(board, {"x": X}, {"x": X})
    wait_until(lambda: (model := board.model()).state == "serving" and model.probation is None, 15)
    assert board.model().version == 2 and "cannot roll back" in board.status().reasons[0]
    wait_until(lambda: "cannot roll back by itself" in board.log_text())


def test_the_tap_and_the_probation_outlive_an_unexpected_error(board, tables):
    board.inject(
        "agent",
        """
        from edgehaul_agent.live import drift, probation
        def failing_once(owner, name):
            real = getattr(owner, name)
            def fail(*_):
                setattr(owner, name, real)
                raise MemoryError
            setattr(owner, name, fail)
        failing_once(drift.InputDrift, "add")
        failing_once(probation, "memory_shortage")
        """,
    )
    board.push(tables[0])
    board.push(tables[1])
    with traffic(board, lambda n: row(50 if n else 1)):
        wait_until(lambda: board.model().automatic_rollback, 15)


def test_a_soak_fails_if_most_requests_do_and_are_too_large_to_copy(board, old, renamed):
    board.inject("worker", "from edgehaul_agent.worker import tap\ntap.MAX_COPIED_BYTES = 8")
    board.push(old)
    with traffic(board, lambda _: {"x": X}):
        rollout = edgehaul.roll_out([board], renamed, edgehaul.RolloutOptions(soak_s=4)).rollout
    assert rollout.state == "stopped" and "no input named 'x'" in rollout.reason


def test_requests_are_no_longer_copied_before_they_run_once_the_rollout_has_ended(board, old, new, tmp_path):
    board.inject(
        "worker",
        f"""
        import pathlib
        from edgehaul_agent.worker import tap
        def starting(self, *_):
            pathlib.Path({str(flag := tmp_path / "flag")!r}).write_text(str(self._controls.words[tap.BEFORE_RUNS]))
        tap.Tap.starting = starting
        """,
    )
    board.push(old)
    edgehaul.roll_out([board], new, edgehaul.RolloutOptions(soak_s=0.1))
    wait_until(lambda: board.factor() and flag.read_text() == "0", 10)
    assert board.model().probation


def test_a_soak_fails_on_crashes_by_requests_that_the_earlier_release_does_not_take(board, old, renamed):
    board.inject("worker", CRASH_ON_13.format(only=2).replace('x["x"]', 'x["image"]'))
    board.push(old)
    with traffic(board, lambda _: {"image": POISON["x"]}):
        options = edgehaul.RolloutOptions(soak_s=8)
        rollout = edgehaul.roll_out([board], renamed, options, threads=2, allow_breaking=True).rollout
    assert rollout.state == "stopped" and "SIGABRT" in rollout.reason
