"""Rollouts on real agents."""

import os
import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

from edgehaul.fleet.rollouts.api import roll_out
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.state.home import Home
from edgehaul_core.errors import ConflictError
from support import models
from support.board import DEPLOY, Board, deploy, deploy_json, wait_until


def slow(path):
    graph = """g (float[n, 4] x) => (float[n, 4] y) {
        a = MatMul(x, w)  b = Sin(a)  c = ReduceMax<axes = [1]>(b)  y = Mul(x, c)
    }"""
    return models.save(path, graph, w=np.random.default_rng(0).random((4, 200_000), np.float32))


def factors(boards):
    return [board.factor() for board in boards]


def states(rollout):
    return [step.state for step in rollout.steps]


@pytest.mark.timeout(400)
def test_four_devices_end_consistent_whatever_goes_wrong(home, monkeypatch, tmp_path, old, new):
    with ExitStack() as held:
        boards = [held.enter_context(Board(home, name, monkeypatch, "keep_releases = 1")) for name in "abcd"]
        first = roll_out(boards, old, RolloutOptions(max_slowdown_percent=10)).rollout
        assert first.state == "done" and "no earlier release" in first.steps[0].notes[0]

        slower = slow(tmp_path / "slow" / "net.onnx")
        answer = deploy_json("push", slower, "--all", "--canary", 1, "--max-slowdown", 100, expect=1)
        canary, *rest = answer["rollout"]["steps"]
        assert canary["latency"]["low"] > 2 and canary["latency"]["same_inputs"] and canary["version"] is None
        assert [step["state"] for step in rest] == ["waiting"] * 3
        assert "slower than version 1" in answer["devices"][0]["error"]

        wrong = roll_out(boards, new, source=old, compile=False).rollout
        assert states(wrong) == ["failed", "waiting", "waiting", "waiting"] and "check failed" in wrong.reason
        assert factors(boards) == [2] * 4

        # The host dies in the canary's soak. Until then, the model is the rollout's on every device.
        command, journal = ["push", str(new), "--all", "--canary", "1"], RolloutStore(Home.from_environment())
        with subprocess.Popen([*DEPLOY, *command, "--soak", "600"], stderr=subprocess.DEVNULL) as host:
            try:
                wait_until(lambda: journal.get("last").steps[0].state == "soaking", 120)
                with pytest.raises(ConflictError, match="is being rolled out by"):
                    boards[3].push(old)
                with pytest.raises(ConflictError):
                    boards[0].rollback("net")
                assert "is being rolled out by" in roll_out(boards[2:], old).rollout.reason
            finally:
                host.kill()
        left = journal.recent()[1]
        assert left.state == "interrupted" and factors(boards) == [3, 2, 2, 2]

        killed = []

        def kill_a_device_once(device, progress):
            if device == "c" and progress.step == "sending" and not killed:
                killed.append(boards[2].agent)
                killed[0].kill()

        result = roll_out(boards, new, on_progress=kill_a_device_once)
        assert killed and (result.rollout.id, result.rollout.state) == (left.id, "done")
        assert factors(boards) == [3] * 4
        assert [one.rollout for one in boards[0].history("net").releases] == [first.id, left.id]  # On probation.
        assert "4 done" in deploy("rollouts", left.id).stdout

        entry = deploy_json(*command)["devices"][0]
        assert (entry["ok"], entry["version"], entry["changed"], entry["check"]) == (True, 2, False, "passed")


def test_a_lost_worker_fails_the_soak_and_each_device_gets_back_what_it_had(home, monkeypatch, tmp_path, old):
    narrow = models.save(tmp_path / "net.onnx", "g (float[2] z) => (float[2] y) { y = Neg(z) }")
    with Board(home, "bare", monkeypatch) as bare, Board(home, "used", monkeypatch, "keep_releases = 1") as used:
        used.push(old)

        def kill_the_worker(device, progress):
            if (device, progress.step) == ("used", "serving version 2"):
                os.kill(used.model().worker_pid, signal.SIGKILL)
                wait_until(lambda: used.model().probation.failures)

        options = RolloutOptions(canary=2, soak_s=0.1, max_slowdown_percent=1000)
        rollout = roll_out([bare, used], narrow, options, on_progress=kill_the_worker).rollout
        assert (rollout.state, states(rollout)) == ("stopped", ["returned", "returned"])
        assert rollout.steps[1].soak.restarts == 1 and not rollout.steps[1].latency.same_inputs
        assert bare.models() == [] and bare.blobs() == set()
        assert used.factor() == 2 and [release.version for release in used.history("net").releases] == [1]
