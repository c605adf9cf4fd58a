"""A push ends with the new model checked on the device, or with the old one still serving."""

import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from edgehaul import CheckFailedError, CorruptModelError, UnreachableError
from edgehaul_core.errors import CancelledError, WorkerCrashedError
from support import models
from support.board import INTERRUPTIBLE_DEPLOY, wait_until
from support.models import X

KILL_AT = """
    import importlib, os, signal
    module, *owners, name = {step!r}.split(":")
    owner = importlib.import_module("edgehaul_agent." + module)
    for attribute in owners:
        owner = getattr(owner, attribute)
    original = getattr(owner, name)
    def dying(*arguments, **options):
        if os.path.exists({armed!r}):
            os.unlink({armed!r})
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)
    setattr(owner, name, dying)
"""
STALL_LOADING = """
    import os, time, edgehaul_agent.backends.cpu as cpu
    def stall(settings):
        print("stalled")
        time.sleep(999)
    cpu.set_device = stall
"""
NO_MEMORY = "from edgehaul_agent.sensors import memory; memory.available_bytes = lambda: 1000"
WRONG = {"inputs": {"x": X}, "expected": {"y": X}, "compile": False}


@pytest.mark.parametrize(
    ("step", "factor"),
    [
        ("store.blobs:sync", 2),
        ("serving.switch:Switch:_tried", 2),
        ("serving.switch:run_check", 2),
        ("store.catalog:Catalog:activate", 2),
        ("serving.router:ModelRouter:replace", 3),
        ("serving.supervisor:Supervisor:retire", 3),
    ],
)
def test_an_agent_killed_at_any_step_serves_a_whole_checked_model(board, old, new, tmp_path, step, factor):
    board.inject("agent", KILL_AT.format(step=step, armed=str(tmp_path / "armed")))
    board.push(old)
    (tmp_path / "armed").touch()
    with pytest.raises(UnreachableError):
        board.push(new, reconnect_s=0)
    assert (board.factor(), board.model().check) == (factor, "passed")
    assert (board.push(new).version, board.factor()) == (2, 3)
    named = {file.digest for release in board.history("net").releases for file in release.manifest.files}
    assert (board.blobs(), list(board.store.glob("partial/*"))) == (named, [])


def test_a_corrupt_file_leaves_the_old_model(board, old, new):
    board.push(old)
    new.write_bytes(new.read_bytes()[:-20])
    with pytest.raises(CorruptModelError, match="Version 1 is still serving"):
        board.push(new)
    assert board.factor() == 2


@pytest.mark.parametrize("compile", [True, False])
def test_a_wrong_expectation_leaves_the_old_model_even_for_the_same_file(board, old, compile):
    board.push(old)
    before = board.blobs()
    with pytest.raises(CheckFailedError, match="largest difference 4"):
        board.push(old, **{**WRONG, "compile": compile})
    assert (board.model().version, board.blobs()) == (1, before)
    wait_until(lambda: len(board.agent.children()) == 1)


def test_a_device_that_computes_wrongly_is_caught_on_the_device(board, old, new):
    board.push(old)
    board.inject(
        "worker",
        "from edgehaul_agent.backends.cpu import CpuModel as M; M.run = lambda self, given: {'y': given['x'] * 3.01}",
    )
    with pytest.raises(CheckFailedError, match="failed on the device"):
        board.push(new)
    assert board.factor() == 2


@pytest.mark.parametrize("compile", [True, False])
def test_transposed_kernels_are_refused_with_no_inputs_given(board, data, tmp_path, compile):
    model = onnx.load(data / "vdsr/vdsr.onnx")
    for weight in model.graph.initializer:
        if len(weight.dims) == 4:
            weight.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight).swapaxes(2, 3), weight.name)
            )
    onnx.save(model, tmp_path / "vdsr.onnx")
    with pytest.raises(CheckFailedError):
        board.push(tmp_path / "vdsr.onnx", source=data / "vdsr/vdsr.onnx", compile=compile)
    assert board.models() == []


def test_a_worker_killed_while_loading_leaves_the_old_model(board, old, new):
    board.push(old)
    board.inject("worker", STALL_LOADING)
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(board.push, new)
        wait_until(lambda: "stalled" in board.log_text())
        (candidate,) = (child for child in board.agent.children() if child.pid != board.model().worker_pid)
        assert board.factor() == 2
        candidate.kill()
        assert isinstance(pushing.exception(), WorkerCrashedError)
    assert board.factor() == 2


def test_ctrl_c_leaves_the_old_model_and_frees_the_device(board, old, new):
    board.push(old)
    board.inject("worker", STALL_LOADING)
    with subprocess.Popen(
        [*INTERRUPTIBLE_DEPLOY, "push", new, "--device", "board"], stderr=subprocess.PIPE, text=True
    ) as pushing:
        wait_until(lambda: "stalled" in board.log_text())
        pushing.send_signal(signal.SIGINT)
        errors = pushing.communicate(timeout=60)[1]
    assert pushing.returncode == 130 and "interrupted" in errors and "Traceback" not in errors
    wait_until(lambda: len(board.agent.children()) == 1)
    assert board.factor() == 2
    board.inject("worker", "")
    again = board.push(new)
    assert (again.version, again.sent_bytes) == (2, 0)


def test_reset_calls_off_a_load_that_hangs(board, old):
    board.inject("worker", STALL_LOADING)
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(board.push, old)
        wait_until(lambda: "stalled" in board.log_text())
        assert board.reset() == []
        assert isinstance(pushing.exception(), CancelledError) and "was reset" in str(pushing.exception())


@pytest.mark.parametrize("agent", ["", NO_MEMORY], ids=["side by side", "short of memory"])
@pytest.mark.field_report("triton-inference-server/server#2076")
def test_clients_in_a_loop_see_no_failure_during_swaps(board, old, new, agent):
    board.inject("agent", agent)
    board.push(old)
    done = threading.Event()

    def client():
        seen = set()
        while not done.is_set():
            outputs = board.run("net", {"x": X})
            seen.add((outputs.version, float(outputs["y"][0, 0])))
        return seen

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            board.push(new)
            board.rollback("net")
            board.push(new)
            board.reset()
        finally:
            done.set()
    assert set.union(*(client.result() for client in clients)) == {(1, 2), (2, 3)}


def test_a_request_in_flight_finishes_on_the_release_that_took_it(board, old, new, tmp_path):
    gate = tmp_path / "gate"
    board.inject(
        "worker",
        f"""
        import os, time
        from edgehaul_agent.backends.cpu import CpuModel
        run = CpuModel.run
        def held(self, inputs):
            if len(inputs["x"]) == 7:
                print("holding")
                while not os.path.exists({str(gate)!r}):
                    time.sleep(0.01)
            return run(self, inputs)
        CpuModel.run = held
        """,
    )
    board.push(old)
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(board.run, "net", {"x": np.ones((7, 4))})
        wait_until(lambda: "holding" in board.log_text())
        pushing = pool.submit(board.push, new)
        wait_until(lambda: board.model().version == 2)
        assert board.factor() == 3
        gate.touch()
    assert (slow.result().version, slow.result()["y"][0, 0], pushing.result().version) == (1, 2, 2)


def test_short_of_memory_it_says_so_swaps_and_restores_on_failure(board, old, new):
    board.inject("agent", NO_MEMORY)
    board.push(old)
    first_pid = board.model().worker_pid
    with pytest.raises(CheckFailedError, match=r"do not fit in memory.*Version 1 is still serving"):
        board.push(new, **WRONG)
    assert board.factor() == 2 and board.model().worker_pid != first_pid
    (warning,) = board.push(new).warnings
    assert "do not fit in memory" in warning and board.factor() == 3


def test_a_load_that_runs_out_of_memory_is_tried_again_alone(board, old, new):
    board.push(old)
    board.inject(
        "worker",
        f"""
        import os, edgehaul_agent.backends.cpu as cpu
        load = cpu.CpuDevice.load
        def crowded(*arguments):
            if os.path.exists("/proc/{board.model().worker_pid}"):
                raise MemoryError
            return load(*arguments)
        cpu.CpuDevice.load = crowded
        """,
    )
    assert "ran out of memory" in board.push(new).warnings[0]
    assert board.factor() == 3


def test_pushes_at_the_same_moment_take_turns(board, tmp_path):
    files = [models.scaling(tmp_path / str(factor) / "net.onnx", factor) for factor in (2, 3, 4)]
    with ThreadPoolExecutor() as pool:
        versions = [result.version for result in pool.map(board.push, files)]
    assert sorted(versions) == [1, 2, 3]
    assert (board.factor(), len(board.agent.children())) == (2 + versions.index(3), 1)


def test_after_a_restart_the_agent_serves_what_it_served(board, old, new):
    board.push(old)
    board.push(new)
    board.rollback("net")
    board.push(new, name="idle")
    board.unload("idle")
    board.kill_agent()
    old.unlink()
    assert board.factor() == 2
    assert [(m.name, m.version, m.state) for m in board.models()] == [("idle", 1, "unloaded"), ("net", 1, "serving")]
