"""What a `.tflite` serves: its default signature, from its initial state, with nothing of an earlier request."""

import os
import signal

import numpy as np
import pytest

import edgehaul
from edgehaul_core.errors import InvalidInputError
from support.board import deploy, wait_until
from support.models import X
from support.tflite_files import write_accumulator, write_relu, write_ssd, write_two_signatures
from support.verdicts import normal


def scene(objects):
    logits = np.full((1, 40, 4), -5, np.float32)
    logits[0, :objects, 1] = np.linspace(2, 4, objects)
    return {"boxes_in": normal(1, 40, 4), "logits": logits}


def test_a_detector_answers_with_zeros_past_its_count(board, tmp_path):
    path = write_ssd(tmp_path / "ssd.tflite")
    assert {spec.shape for spec in edgehaul.inspect(path).outputs} == {None}
    assert board.push(path, inputs=[scene(30), scene(3)]).check == "passed"
    assert [spec.shape for spec in board.describe("ssd").outputs] == [(1, 10, 4), (1, 10), (1, 10), (1,)]
    for objects in (0, 3):
        assert board.run("ssd", scene(30))["count"] == 10
        answer = board.run("ssd", scene(objects))
        assert answer["count"] == objects == np.count_nonzero(answer["scores"])
        assert not any(answer[name][:, objects:].any() for name in ("boxes", "classes", "scores"))
    assert "prove nothing" in board.push(path, name="blind", inputs=scene(0)).check_reason
    assert board.push(path, name="generated").check == "passed"


def test_expected_outputs_may_hold_anything_past_the_count(board, tmp_path):
    path = write_ssd(tmp_path / "ssd.tflite")
    board.push(path)
    expected = dict(board.run("ssd", scene(3)))
    expected["boxes"][:, 3:] = expected["scores"][:, 3:] = 7.5
    assert board.push(path, inputs=scene(3), expected=expected).check == "passed"


def test_the_first_request_meets_the_initial_state_after_a_push_a_restart_and_a_rollback(board, tmp_path):
    def sums():
        return [float(board.run("net", {"x": X})["h"][0, 0]) for _ in range(2)]

    assert board.push(write_accumulator(tmp_path / "net.tflite")).check == "passed"
    assert sums() == [1, 2]
    os.kill(pid := board.model().worker_pid, signal.SIGKILL)
    wait_until(lambda: board.model().worker_pid not in (None, pid))
    assert sums() == [1, 2]
    board.push(write_relu(tmp_path / "other.tflite"), name="net", allow_breaking=True)
    board.rollback("net")
    assert sums() == [1, 2]


def test_a_stateful_model_runs_its_samples_as_one_sequence(board, tmp_path):
    path = write_accumulator(tmp_path / "net.tflite")
    assert board.push(path, inputs=[{"x": X}] * 2, expected=[{"h": X}, {"h": 2 * X}]).check == "passed"


def test_the_default_signature_serves_and_tensor_names_still_work(board, tmp_path):
    path = write_two_signatures(tmp_path / "net.tflite")
    header = edgehaul.inspect(path)
    assert (header.signature, header.signatures) == ("serving_default", ("embed", "serving_default"))
    assert "embed" in deploy("inspect", path).stdout
    result = board.push(path)
    assert result.check == "passed" and "embed" in result.note
    assert [spec.name for spec in board.describe("net").inputs] == ["x"]
    for given, name, answer in [
        ("x", "y", -X),
        ("serving_default_x:0", "Call_1:0", -X),
        ("embed_x:0", "Call_0:0", X**2),
    ]:
        np.savez(tmp_path / "in.npz", **{given: X})
        for inputs in ({given: X.tolist()}, tmp_path / "in.npz"):
            assert {key: array.tolist() for key, array in board.run("net", inputs).items()} == {name: answer.tolist()}
    with pytest.raises(InvalidInputError):
        board.run("net", {"embed_x:0": X, "serving_default_x:0": X})
    assert board.push(path, inputs={"serving_default_x:0": X}, expected={"Call_1:0": -X}).check == "passed"
