"""A device that rolls back by itself, and a soak that follows its judgement."""

import os
import signal
from contextlib import ExitStack

import pytest

import edgehaul
from edgehaul.fleet.monitoring.events import EventState
from edgehaul_core.errors import CheckFailedError, GateFailedError
from support import models
from support.board import Board, deploy, deploy_json, wait_until
from support.live import CRASH_ON_13, POISON, keeps, row, send, traffic
from support.models import X


def rolled_back(board, name="net"):
    return wait_until(lambda: board.model(name).automatic_rollback)


def judged(board):
    wait_until(lambda: board.model().errors and not board.model().probation.unjudged)


def test_a_release_that_fails_later_inputs_is_rolled_back_once_even_after_a_restart(home, monkeypatch, tables):
    with Board(home, "board", monkeypatch, "keep_releases = 1") as board:
        board.push(tables[0])
        assert board.push(tables[1]).probation_s == 300
        (events := EventState()).catch_up("board", board.status(), 0)
        board.kill_agent()
        send(board, row(3), row(50), row(60))
        rollback, status = rolled_back(board), board.status()
        assert (rollback.from_version, board.model().version, board.model().probation) == (2, 1, None)
        assert "that version 1 answers" in rollback.reason and status.reason_codes == ("rolled_back",)
        assert "rolled back from version 2 to 1" in events.catch_up("board", status, 1)[-1].text
        assert "rolled back from version 2 to 1" in deploy("history", "net", "-d", "board").stdout
        assert "rolled back from version 2 to 1" in board.log_text()

        with pytest.raises(CheckFailedError, match="live requests"):
            board.push(tables[1])
        board.kill_agent()
        assert board.status().state == "degraded"
        assert "failed its probation here before" in edgehaul.roll_out([board], tables[1]).rollout.reason
        assert not board.push(tables[0]).changed and board.status().state == "healthy"


def test_bad_requests_and_allowed_breakage_leave_the_release_alone(board, tables, renamed):
    board.push(tables[0])
    board.push(tables[1])
    send(board, *[row(1000), {"x": X}] * 10)
    judged(board)
    assert (board.model().version, board.model().probation.failures) == (2, 0)
    board.push(renamed, allow_breaking=True, probation_s=2)
    send(board, *[row(1)] * 6)
    wait_until(lambda: board.model().probation is None)
    assert board.model().version == 3 and board.status().reason_codes == ("requests_failing",)


@pytest.mark.parametrize("seconds", [0, 0.5])
def test_after_its_probation_a_release_stays_and_frees_the_earlier_one(home, monkeypatch, tables, seconds):
    with Board(home, "board", monkeypatch, "keep_releases = 1") as board:
        board.push(tables[0])
        board.push(tables[1], probation_s=seconds)
        wait_until(lambda: len(board.history("net").releases) == 1)
        board.kill_agent()
        assert (board.model().version, board.model().probation) == (2, None)


def test_nan_where_the_earlier_release_has_none_is_rolled_back(board, old, save):
    board.push(old)
    board.push(save("g (float[n, 4] x) => (float[n, 4] y) { y = Sqrt(x) }", "net.onnx"), inputs={"x": X})
    send(board, {"x": -X}, {"x": -2 * X})
    assert "holds NaN" in rolled_back(board).reason


def test_a_request_that_crashes_only_the_new_release_rolls_it_back(board, old, new):
    board.inject("worker", CRASH_ON_13.format(only=2))
    board.push(old)
    board.push(new, threads=2)
    send(board, POISON, POISON)
    assert "SIGABRT" in rolled_back(board).reason and board.factor() == 2


def test_a_request_that_crashes_both_releases_does_not(board, old, new):
    board.inject("worker", CRASH_ON_13.format(only=None))
    board.push(old)
    board.push(new)
    send(board, *[POISON] * 4)
    assert board.factor() == 3
    judged(board)
    assert (board.model().version, board.model().probation.failures) == (2, 0)


def test_a_release_that_keeps_crashing_takes_its_companions_back(board, old, new, tmp_path):
    others = [models.scaling(tmp_path / str(factor) / "other.onnx", factor) for factor in (5, 7)]
    board.push(old, others[0])
    board.push(new, others[1])
    for restarts in range(3):
        os.kill(wait_until(lambda: (model := board.model()).restarts == restarts and model.worker_pid), signal.SIGKILL)  # noqa: B023
    assert "kept crashing" in rolled_back(board).reason and "together with net" in rolled_back(board, "other").reason
    assert (board.factor(), board.factor("other")) == (2, 5)


def test_without_room_for_both_the_descriptors_decide(board, old, renamed):
    board.inject("agent", "from edgehaul_agent.sensors import memory\nmemory.available_bytes = lambda: 50 * 2**20")
    board.push(old)
    board.push(renamed)
    send(board, {"x": X}, {"x": X})
    assert rolled_back(board).to_version == 1 and board.factor() == 2


def test_an_application_on_the_host_counts_although_the_host_refuses_its_requests(board, old, renamed):
    board.push(old)
    board.push(renamed)
    for _ in range(2):
        with pytest.raises(edgehaul.InvalidInputError):
            board.factor()
    assert rolled_back(board).to_version == 1


@pytest.fixture
def pair(home, monkeypatch):
    with ExitStack() as held:
        yield [held.enter_context(Board(home, name, monkeypatch)) for name in "ab"]


def test_a_renamed_input_stops_on_the_canary(pair, old, renamed):
    edgehaul.roll_out(pair, old)
    with traffic(pair[0], lambda _: {"x": X}):
        keeps(pair[0], 1)
        rollout = deploy_json("push", renamed, "--all", "--canary", 1, "--soak", 8, expect=1)["rollout"]
    assert [step["state"] for step in rollout["steps"]] == ["failed", "waiting"] and "live requests" in rollout[
        "reason"
    ]
    assert [board.model().version for board in pair] == [1, 1]


@pytest.mark.parametrize(("bad_row", "state", "version"), [(50, "stopped", 1), (1000, "done", 2)])
def test_the_soak_fails_only_for_requests_that_the_earlier_release_answers(pair, tables, bad_row, state, version):
    edgehaul.roll_out(pair, tables[0])
    with traffic(pair[0], lambda _: row(bad_row if pair[0].model().version == 2 else 1)):
        options = edgehaul.RolloutOptions(soak_s=60 if state == "stopped" else 1)
        rollout = edgehaul.roll_out(pair, tables[1], options, probation_s=0).rollout
    assert rollout.state == state and [board.model().version for board in pair] == [version] * 2
    assert state == "stopped" or "requests were rejected" in str(rollout.steps[0].soak)


def test_a_fleet_file_can_gate_on_agreement(board, old, new, tmp_path):
    board.push(old)
    (fleet := tmp_path / "fleet.toml").write_text(
        f'[[model]]\nfile = "{new}"\nall = true\nshadow = 1\nmin-agreement = 0.9\nprobation = 10'
    )
    with traffic(board, lambda n: {"x": X + n}):
        assert "missed --min-agreement" in deploy("apply", fleet, expect=1).stderr
    assert board.factor() == 2
    with pytest.raises(GateFailedError):
        board.push(new, shadow_s=0.1, min_agreement=1)
