"""Tuning across the back ends of a real agent, some of which are made slow, or crash or hang."""

import textwrap

import pytest

from edgehaul import TuneOptions
from edgehaul.performance.tuning import trials
from support import models
from support.board import Board, deploy_json
from support.models import X
from support.rockchip import install_runtime, install_toolkit

SLOW_CPU = """
    import time
    from edgehaul_agent.backends import cpu
    run = cpu.CpuModel.run
    cpu.CpuModel.run = lambda *arguments: time.sleep(0.02) or run(*arguments)
"""
BROKEN_OPENVINO = """
    import os, time
    from edgehaul_agent.backends.openvino import model
    model.OpenVinoModel.run = lambda *_: {fault}
"""
ONE_AT_A_TIME_ON_OPENVINO = """
    import threading, time
    from edgehaul_agent.backends.openvino import model
    lock, answer = threading.Lock(), model.OpenVinoModel.run
    def serial(*arguments):
        with lock:
            time.sleep(0.012)
            return answer(*arguments)
    model.OpenVinoModel.run = serial
"""
SPINNING_OPENVINO = """
    import hashlib, threading, psutil
    from edgehaul_agent.backends import cpu
    from edgehaul_agent.backends.openvino import device
    load, run = device.OpenVinoDevice.load, cpu.CpuModel.run
    def spinning(*arguments):
        threading.Thread(target=hashlib.pbkdf2_hmac, args=("sha256", b"", b"", 10**9), daemon=True).start()
        return load(*arguments)
    def looking(*arguments):
        if any(each.status() == "stopped" for each in psutil.Process().parent().children()):
            open({seen!r}, "w").write("stopped")
        return run(*arguments)
    device.OpenVinoDevice.load, cpu.CpuModel.run = spinning, looking
"""
EXACT = TuneOptions(min_snr_db=90, max_candidates=1)


@pytest.fixture
def net(tmp_path, monkeypatch):
    for name in ("_QUICK", "_THOROUGH"):
        monkeypatch.setattr(trials, name, trials.TimingPlan(runs=24, warm_up_runs=1))
    return models.scaling(tmp_path / "net.onnx", 2)


def test_the_tuned_file_remembers_the_back_end_that_won(board, net, tmp_path):
    board.inject("worker", SLOW_CPU)
    tuning = board.tune(net, tuned := tmp_path / "tuned.onnx", EXACT, inputs={"x": X})
    assert tuning.chosen.backend == "openvino" and "times as long" in tuning.candidates[0].detail
    pushed = deploy_json("push", tuned, "--device", board.name)["devices"][0]
    assert (pushed["backend"], pushed["check"], pushed["warnings"]) == ("openvino", "passed", [])
    assert board.push(tuned, backend="cpu").backend == "cpu"


def test_a_push_searches_once_unless_a_back_end_was_named(board, net):
    board.inject("worker", SLOW_CPU)
    named = board.push(net, tune=EXACT, inputs={"x": X}, backend="cpu")
    assert {each["backend"] for each in named.compiled["tuning"]["candidates"]} == {"cpu"}
    searched, again = (board.push(net, tune=EXACT, inputs={"x": X}) for _ in range(2))
    assert (searched.backend, searched.version, again.changed, board.factor()) == ("openvino", 2, False, 2)


@pytest.mark.parametrize(("fault", "cause"), [("os.abort()", "SIGABRT"), ("time.sleep(999)", "running the model")])
def test_a_candidate_that_crashes_or_hangs_only_loses(board, net, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setattr(trials, "_PATIENCE_S", 2.0)
    board.inject("worker", BROKEN_OPENVINO.format(fault=fault))
    original, broken = board.tune(net, tmp_path / "tuned.onnx", EXACT, inputs={"x": X}).candidates
    assert (original.verdict, broken.name, broken.verdict) == (
        "chosen",
        "openvino",
        "failed",
    ) and cause in broken.detail


def test_a_worker_that_spins_is_paused_during_the_turn_of_the_other(board, net, tmp_path):
    board.inject("worker", SPINNING_OPENVINO.format(seen=str(seen := tmp_path / "states")))
    board.tune(net, tmp_path / "tuned.onnx", EXACT, inputs={"x": X})
    assert "stopped" in seen.read_text() and board.models() == []


def test_latency_and_throughput_can_have_different_winners(board, net, tmp_path):
    board.inject("worker", SLOW_CPU + ONE_AT_A_TIME_ON_OPENVINO)
    winners = [
        board.push(
            net, tune=TuneOptions(min_snr_db=90, max_candidates=1, objective=goal), inputs={"x": X}, concurrency=4
        )
        for goal in ("latency", "Throughput")
    ]
    assert [each.backend for each in winners] == ["openvino", "cpu"]


@pytest.mark.parametrize("default", ["cpu", "rknn"])
def test_rockchips_npu_competes_with_the_cpu(home, monkeypatch, tmp_path, net, save, default):
    chip, relu = (
        install_runtime(tmp_path / "chip", monkeypatch),
        save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }"),
    )
    install_toolkit()
    with Board(home, "rock", monkeypatch, f'backend = "{default}"') as rock:
        rock.inject("worker", f"{chip.worker_code}\n{textwrap.dedent(SLOW_CPU)}")
        tuning = rock.tune(relu, tuned := tmp_path / "tuned.onnx", TuneOptions(max_candidates=1), inputs={"x": X - 2.5})
        assert ({each.backend for each in tuning.candidates}, tuning.chosen.backend) == ({"cpu", "rknn"}, "rknn")
        pushed = rock.push(tuned)
        assert (pushed.backend, pushed.check, pushed.check_sample_kind) == ("rknn", "passed", "real")
        assert rock.push(relu, tune=TuneOptions(max_candidates=1), inputs={"x": X - 2.5}).backend == "rknn"
