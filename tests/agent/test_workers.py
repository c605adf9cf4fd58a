"""A worker's crash, hang or leak costs that worker and nothing else."""

import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest

from edgehaul import EdgehaulError
from edgehaul_core.errors import BackendError, NotServingError, TimedOutError, WorkerCrashedError
from support import models
from support.board import freeze, has_ended, wait_until

FAIL_ON_EMPTY_INPUT = """
    import ctypes
    from edgehaul_agent.backends.cpu import CpuModel
    from edgehaul_core.errors import BackendError
    run = CpuModel.run
    def fail():
        {}
    CpuModel.run = lambda self, inputs: run(self, inputs) if inputs["x"].size else fail()
"""


@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [
        ("ctypes.string_at(0)", WorkerCrashedError, "SIGSEGV"),
        ("raise BackendError('the context is poisoned')", BackendError, "poisoned"),
        ("raise KeyError('surprise')", WorkerCrashedError, "KeyError: 'surprise'"),
    ],
)
@pytest.mark.field_report("triton-inference-server/server#3613")
def test_a_crash_costs_one_request(board, old, new, fault, error, cause):
    board.inject("worker", FAIL_ON_EMPTY_INPUT.format(fault))
    board.push(old)
    board.push(new, name="other")
    other_pid = board.model("other").worker_pid
    with pytest.raises(error, match=cause):
        board.run("net", {"x": np.zeros((0, 4))})
    assert (board.factor(), board.factor("other"), board.model("other").worker_pid) == (2, 3, other_pid)
    assert board.model().restarts == 1 and cause in board.model().last_failure and cause in board.log_text()


@pytest.mark.field_report("microsoft/onnxruntime#23957")
def test_a_runtime_that_dies_on_import_is_reported_by_its_signal(board, old):
    board.inject("worker", "import os, signal; os.kill(os.getpid(), signal.SIGILL)")
    with pytest.raises(WorkerCrashedError, match=r"SIGILL while importing.*instructions that this processor lacks"):
        board.push(old)
    assert board.status().state == "healthy"


def test_a_missing_runtime_is_named(board, old):
    board.inject("worker", "import sys; sys.modules['onnxruntime'] = None")
    with pytest.raises(BackendError, match=r"cannot import its runtime.*onnxruntime"):
        board.push(old)


@pytest.mark.field_report("apache/tvm#15187")
def test_a_hung_run_is_killed_and_called_a_timeout(board, tmp_path):
    board.push(models.counting(tmp_path / "net.onnx"), inputs={"n": np.array(3)}, run_timeout_s=2)
    hung_pid = board.model().worker_pid
    with pytest.raises(TimedOutError, match=r"timeout.*after 2 s"):
        board.run("net", {"n": 2**60})
    assert board.run("net", {"n": 5})["y"] == 5
    assert has_ended(hung_pid)


def test_a_hung_load_is_given_up(board, old, new):
    board.push(old)
    board.inject("worker", "import time, edgehaul_agent.backends.cpu as c; c.set_device = lambda s: time.sleep(999)")
    with pytest.raises(TimedOutError, match="still loading"):
        board.push(new, load_timeout_s=1)
    assert (board.factor(), len(board.agent.children())) == (2, 1)


def test_a_killed_worker_is_replaced_unasked_and_repeated_losses_degrade_the_device(board, old):
    board.push(old)
    for losses, state in ((1, "healthy"), (2, "degraded")):
        os.kill(board.model().worker_pid, signal.SIGKILL)
        wait_until(lambda: (board.model().restarts, board.model().state) == (losses, "serving"))  # noqa: B023
        assert (board.factor(), board.status().state) == (2, state)
    assert "SIGKILL" in board.status().reasons[0]


def test_a_worker_that_cannot_start_is_retried_ever_more_slowly(board, old):
    board.push(old)
    board.inject("worker", "import os; print('no luck'); os._exit(7)")
    os.kill(board.model().worker_pid, signal.SIGKILL)
    wait_until(lambda: board.log_text().count("Starting a new worker") >= 4)
    assert re.findall(r"new worker in ([\d.]+) s", board.log_text())[:4] == ["0.1", "0.2", "0.4", "0.8"]
    assert (board.model().state, board.status().state) == ("failed", "degraded")
    with pytest.raises(NotServingError, match=r"status 7.*no luck"):
        board.factor()
    board.inject("worker", "")
    wait_until(lambda: board.model().state == "serving")


def test_even_a_frozen_worker_ends_with_its_agent(board, old):
    board.push(old)
    worker_pid = board.model().worker_pid
    freeze(worker_pid)
    board.kill_agent()
    wait_until(lambda: has_ended(worker_pid))


def test_reset_replaces_every_worker_even_a_hung_one(board, old, tmp_path):
    board.push(old)
    board.push(models.counting(tmp_path / "loop.onnx"), inputs={"n": np.array(3)})
    before = {model.name: model.worker_pid for model in board.models()}
    with ThreadPoolExecutor() as pool:
        idle_s = psutil.Process(before["loop"]).cpu_times().user
        hung = pool.submit(board.run, "loop", {"n": 2**60})
        wait_until(lambda: psutil.Process(before["loop"]).cpu_times().user > idle_s + 0.1)
        after = board.reset()
        assert isinstance(hung.exception(), EdgehaulError)
    assert [model.state for model in after] == ["serving", "serving"]
    assert all(map(has_ended, before.values()))
    assert f"worker {before['net']}: reset device 0" in board.log_text()


@pytest.mark.timeout(600)
@pytest.mark.field_report("triton-inference-server/server#3320")
def test_many_loads_leave_nothing_behind(board, tmp_path):
    board.push(models.heavy(tmp_path / "net.onnx", 4_000_000))

    def usage_after(rounds):
        for _ in range(rounds):
            board.load("net")
            board.unload("net")
        # gRPC makes event descriptors as it needs them.
        held = [str(link.readlink()) for link in Path(f"/proc/{board.agent.pid}/fd").iterdir()]
        return board.agent.memory_info().rss, sum(not target.startswith("anon_inode") for target in held)

    (memory_before, descriptors_before), (memory, descriptors) = usage_after(5), usage_after(40)
    assert memory - memory_before < 1_600_000 and descriptors <= descriptors_before
    assert board.agent.children() == list((board.store / "scratch").iterdir()) == []


def test_the_worker_that_probed_takes_the_load_unless_it_died_and_leaves_if_none_comes(board, old, new):
    def probed():
        before = set(board.agent.children())
        board._client.probe("cpu", board._config.settings)
        (worker,) = set(board.agent.children()) - before
        return worker

    board.push(old)
    board.push(new)
    first, second = probed(), probed()
    board.rollback("net")
    assert has_ended(first.pid) and board.model().worker_pid == second.pid

    board.unload("net")
    (dead := probed()).kill()
    wait_until(lambda: has_ended(dead.pid) and dead.num_threads() == 1)
    board.load("net")
    assert board.factor() == 2

    waiting = probed()
    board.reset()
    assert has_ended(waiting.pid)
    probed()
    wait_until(lambda: [child.pid for child in board.agent.children()] == [board.model().worker_pid])


def test_the_agent_imports_no_runtime(board, old):
    board.push(old)
    assert not [region.path for region in board.agent.memory_maps() if "onnx" in region.path]


@pytest.mark.field_report("grpc/grpc#17298")
def test_a_second_agent_refuses_the_store(board, old):
    board.push(old)
    command = [sys.executable, "-m", "edgehaul_agent", "serve", "--store", board.store]
    second = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1 and f"as process {board.agent.pid}" in second.stderr
    board.close()
    assert board.factor() == 2


def test_reset_does_not_wait_for_a_frozen_worker_that_a_push_is_replacing(board, old, new):
    board.inject("worker", FAIL_ON_EMPTY_INPUT.format("print('stuck'); __import__('time').sleep(999)"))
    board.push(old, run_timeout_s=3600)
    with ThreadPoolExecutor() as pool:
        stuck = pool.submit(board.run, "net", {"x": np.zeros((0, 4))})
        wait_until(lambda: "stuck" in board.log_text())
        pushing = pool.submit(board.push, new)
        wait_until(lambda: board.model().version == 2)
        board.reset()
    assert isinstance(stuck.exception(), WorkerCrashedError)
    assert (pushing.result().version, board.factor()) == (2, 3)


def test_restarting_goes_on_after_any_failure_in_the_agent(board, old):
    board.inject(
        "agent",
        """
        from unittest import mock
        import edgehaul_agent.serving.supervisor as supervisor
        supervisor.run_check = mock.Mock(side_effect=[MemoryError, None])
        """,
    )
    board.push(old)
    os.kill(board.model().worker_pid, signal.SIGKILL)
    wait_until(lambda: "MemoryError" in board.log_text() and board.model().state == "serving")
    assert board.factor() == 2
