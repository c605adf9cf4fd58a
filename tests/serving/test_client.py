"""`edgehaul_client`: the direct path from an application on the device to a model's worker."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import pytest

import edgehaul
import edgehaul_client
from edgehaul_agent import control
from support import models, tools
from support.board import Board, freeze, has_ended, wait_until
from support.models import X
from support.om_files import write_om
from support.serving import HANG, HOLD, Watched, connect, marked

EXAMPLE = Path(__file__).parents[2] / "examples" / "on_device.py"
DTYPES = {"bool": "bool", "uint8": "uint8", "int64": "int64", "float16": "float16", "double": "float64"}


def test_outputs_are_the_callers_own_and_name_their_version(board, old):
    board.push(old)
    with connect(board) as agent:
        first, second = agent.run("net", {"x": X}), agent.run("net", {"x": -X})
        large = np.random.default_rng(0).random((300_000, 4), np.float32)
        assert np.array_equal(agent.run("net", {"x": large})["y"], 2 * large)
        assert agent.models() == {"net": "serving"}
        assert agent.describe("net")["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["n", 4]}]
    board.remove("net")
    first["y"] += 1
    assert (first["y"].tolist(), second["y"].tolist()) == ((2 * X + 1).tolist(), (-2 * X).tolist())
    assert (first.version, first.simulated) == (1, False)


def test_every_type_and_arrangement_of_memory_arrives_unchanged(board, save):
    names = [*DTYPES, "string"]
    sides = [", ".join(f"{name}[{name}_n, {name}_m] {name}_{side}" for name in names) for side in ("in", "out")]
    nodes = " ".join(f"{name}_out = Identity({name}_in)" for name in names)
    board.push(save(f"g ({sides[0]}) => ({sides[1]}) {{ {nodes} }}"), check=False, compile=False)
    grid = np.arange(120_000).reshape(300, 400) % 7
    with connect(board) as agent:
        for values in (grid, grid.T, grid[::2, ::-3], grid[:0], grid[:1, :1], grid):
            inputs = {f"{name}_in": values.astype(dtype) for name, dtype in DTYPES.items()}
            inputs["int64_in"] = values.astype(">i8")
            inputs["string_in"] = np.array([["", "é\0漢", "x" * len(values)]], object)
            outputs = agent.run("model", dict(reversed(inputs.items())))
            for name in names:
                assert outputs[f"{name}_out"].tolist() == inputs[f"{name}_in"].tolist()


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"x": X.astype(np.float64)}, r"'x' is float64 \[1, 4\].*takes x: float32"),
        ({"x": X[0]}, r"'x' is float32 \[4\]"),
        ({"y": X}, "no input named 'y'"),
        ({"x": X.astype(np.complex64)}, "is complex64"),
        ({"x": np.array([[None] * 4])}, "not an array of numbers"),
        ({"x": [[1], [2, 3]]}, "not regular arrays"),
        (X, "by name"),
    ],
)
def test_wrong_inputs_are_named_and_the_next_request_works(board, old, inputs, cause):
    board.push(old)
    with connect(board) as agent:
        for _ in range(2):
            with pytest.raises(edgehaul_client.InvalidInputError, match=cause):
                agent.run("net", inputs)
            assert agent.run("net", {"x": X})["y"][0, 0] == 2


def test_a_missing_an_unloaded_and_a_simulated_model_say_so(board, old, save, tmp_path):
    board.push(old)
    relu = save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    board.push(write_om(tmp_path / "npu.om"), source=relu, backend="ascend-sim")
    with connect(board) as agent:
        (spec,) = agent.describe("npu")["inputs"]
        outputs = agent.run("npu", {spec["name"]: X})
        assert outputs.simulated and "not executed" in outputs.note
        agent.run("net", {"x": X})
        board.unload("net")
        with pytest.raises(edgehaul_client.NotServingError, match="deploy load"):
            agent.run("net", {"x": X})
        with pytest.raises(edgehaul_client.NotFoundError, match="nett"):
            agent.run("nett", {"x": X})


def test_no_request_fails_or_meets_a_wrong_model_during_pushes_and_rollbacks(board, old, new, tmp_path):
    board.push(old)
    done, wrong = threading.Event(), models.scaling(tmp_path / "wrong" / "net.onnx", 5)

    def call(agent, caller):
        seen = set()
        for number in takewhile(lambda _: not done.is_set(), count()):
            outputs = agent.run("net", marked(value := caller * 100 + number % 100))
            assert (outputs["y"] == value * {1: 2, 2: 3}[outputs.version]).all()
            seen.add(outputs.version)
        return seen

    with connect(board) as agent, ThreadPoolExecutor() as pool:
        callers = [pool.submit(call, agent, caller) for caller in range(4)]
        try:
            board.push(new)
            assert agent.run("net", {"x": X}).version == 2
            with pytest.raises(edgehaul.CheckFailedError):
                board.push(wrong, source=old)
            board.rollback("net")
            assert agent.run("net", {"x": X}).version == 1
            board.reset()
        finally:
            done.set()
        assert all(caller.result() == {1, 2} for caller in callers)


def test_requests_count_in_the_statistics_also_across_a_new_worker(board, old):
    board.push(old)
    with connect(board) as agent:
        for _ in range(3):
            agent.run("net", {"x": X})
        with pytest.raises(edgehaul_client.InvalidInputError):
            agent.run("net", {})
        os.kill(board.model().worker_pid, signal.SIGKILL)
        agent.run("net", {"x": X})
    traffic = board.model().traffic
    assert (traffic.requests, traffic.failures, traffic.rejections, sum(traffic.latency_counts)) == (5, 1, 1, 4)
    assert 0 < traffic.p50_ms <= traffic.p99_ms and traffic.rate_hz > 0


def test_the_client_waits_for_an_agent_that_starts_again_and_gives_up_on_one_that_does_not(board, old):
    board.push(old)
    with connect(board) as patient, connect(board, reconnect_s=0.2) as hasty, ThreadPoolExecutor() as pool:
        assert patient.run("net", {"x": X}).version == hasty.run("net", {"x": X}).version
        worker_pid = board.model().worker_pid
        board.kill_agent()
        wait_until(lambda: has_ended(worker_pid))
        waiting = pool.submit(patient.run, "net", {"x": X})
        with pytest.raises(edgehaul_client.UnreachableError, match="no agent responds"):
            hasty.run("net", {"x": X})
        control.start(board.store)
        assert waiting.result()["y"][0, 0] == hasty.run("net", {"x": X})["y"][0, 0] == 2


def test_device_run_bypasses_a_local_agent_and_starts_it_again(board, old):
    board.push(old)
    assert board.factor() == 2
    agent, worker_pid = board.agent, board.model().worker_pid
    agent.suspend()
    try:
        assert board.run("net", {"x": X.astype(np.float64)}).version == 1
    finally:
        agent.kill()
    wait_until(lambda: has_ended(worker_pid) and has_ended(agent.pid))
    assert board.factor() == 2


def test_the_releases_time_out_and_the_callers_both_hold(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old, run_timeout_s=2, concurrency=1)
    with connect(board) as agent:
        with pytest.raises(edgehaul_client.TimedOutError, match=r"within 0\.1 s"):
            agent.run("net", marked(HOLD), timeout_s=0.1)
        watched.release()
        assert agent.run("net", marked(7))["y"][0, 0] == 14
        with pytest.raises(edgehaul_client.TimedOutError, match="after 2 s, and was killed"):
            agent.run("net", marked(HANG))
        assert agent.run("net", marked(8))["y"][0, 0] == 16


@pytest.mark.waits
def test_a_frozen_worker_is_replaced_and_its_queued_request_is_answered(board, old):
    board.push(old, run_timeout_s=0.5)
    with connect(board) as agent:
        agent.run("net", {"x": X})
        freeze(board.model().worker_pid)
        assert agent.run("net", {"x": X})["y"][0, 0] == 2
    assert "not responding" in board.model().last_failure


def test_closing_ends_a_call_in_progress(board, old, tmp_path):
    watched = Watched(board, tmp_path)
    board.push(old)
    with ThreadPoolExecutor() as pool:
        with connect(board) as agent:
            held = pool.submit(agent.run, "net", marked(HOLD))
            watched.wait_for_runs(1)
        assert isinstance(held.exception(), edgehaul_client.CancelledError)
    watched.release()


def test_a_forked_child_and_its_parent_each_get_their_own_responses(board, old):
    board.push(old)
    program = """if True:
        import os, sys, numpy, edgehaul_client
        agent = edgehaul_client.connect(sys.argv[1])
        agent.run("net", {"x": numpy.ones((1, 4), "f")})
        child = os.fork()
        for value in range(500) if child else range(-500, 0):
            assert agent.run("net", {"x": numpy.full((1, 4), value, "f")})["y"][0, 0] == 2 * value
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]) if child else agent.close())
    """
    subprocess.run([sys.executable, "-c", program, board.status().agent.endpoint], check=True, timeout=60)


def test_with_no_endpoint_the_only_agent_is_found_and_two_are_not_guessed_between(board, home, old, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    with pytest.raises(edgehaul_client.UnreachableError, match="no agent runs"):
        edgehaul_client.connect()
    board.push(old)
    assert edgehaul_client.connect().models() == {"net": "serving"}
    with Board(home, "other", monkeypatch) as other:
        endpoint = other.status().agent.endpoint
        with pytest.raises(edgehaul_client.UnreachableError, match=r"2 agents run.*endpoint"):
            edgehaul_client.connect()
        monkeypatch.setenv("EDGEHAUL_ENDPOINT", f" {endpoint}\n")
        assert edgehaul_client.connect().models() == {}
    with pytest.raises(edgehaul_client.UnreachableError, match="not a socket on this machine"):
        edgehaul_client.connect("127.0.0.1:8001")


@pytest.mark.timeout(600)
def test_the_example_runs_on_python_3_8_with_one_copied_file(board, old, tmp_path):
    python = tools.python_with("3.8", ["numpy==1.17.*"])
    board.push(old)
    for file in (edgehaul_client.__file__, EXAMPLE):
        shutil.copy(file, tmp_path)
    environment = {"EDGEHAUL_ENDPOINT": board.status().agent.endpoint}
    done = subprocess.run([python, tmp_path / EXAMPLE.name, "net"], env=environment, capture_output=True, text=True)
    assert "version 1 gave y: float32 (1, 4), mean 2" in done.stdout, done.stderr
    assert board.model().traffic.requests == 101
