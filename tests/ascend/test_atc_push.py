"""Pushing ONNX to Ascend devices, with a stand-in atc and a stand-in runtime that computes Relu."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import edgehaul
from edgehaul import CompileOptions
from edgehaul.release.vendors.ascend import ATC
from edgehaul_core import errors
from edgehaul_core.ascend.atc_options import AtcOptions
from edgehaul_core.manifest import File
from support.ascend import install_stand_in
from support.atc import StandInAtc
from support.board import Board, has_ended, wait_until

RELU = "g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"
EXACT = CompileOptions(precision_mode="must_keep_origin_dtype")


@pytest.fixture
def atc(tmp_path, monkeypatch):
    install_stand_in(tmp_path / "cann", monkeypatch, "Ascend310P3")
    return StandInAtc(tmp_path / "cann")


@pytest.fixture
def npu(atc, home, monkeypatch):
    with Board(home, "npu", monkeypatch, 'backend = "ascend"') as board:
        yield board


def hide_the_hosts_atc(monkeypatch):
    monkeypatch.setattr("edgehaul.compiler.ascend.atc.find_toolkit", lambda: None)


def cancel(board, atc, model):
    """Close the device while atc hangs, and see atc end."""
    atc.behave(hang=True)
    earlier = len(atc.calls())
    with ThreadPoolExecutor() as pool:
        pushing = pool.submit(board.push, model, compile=CompileOptions(precision_mode="fp16", atc_timeout_s=60))
        (call,) = wait_until(lambda: atc.calls()[earlier:])
        board.close()
        assert isinstance(pushing.exception(), errors.CancelledError | errors.UnreachableError)
    assert wait_until(lambda: all(map(has_ended, call["pids"])))


@pytest.mark.field_report("Ascend/pytorch#125")
def test_the_check_catches_a_loss_from_float16(npu, atc, save):
    model, large = save(RELU), [{"x": np.array([[1e5, 2, -3, 4]], np.float32)}]
    result = npu.push(model, inputs=large, compile=EXACT)
    assert (result.check, result.check_outputs[0].passed) == ("passed", True)
    assert (result.compiled["atc"]["soc"], result.compiled["atc"]["place"]) == ("Ascend310P3", "host")
    with pytest.raises(errors.CheckFailedError, match=r"force_fp16.*must_keep_origin_dtype.*1 is still serving"):
        npu.push(model, inputs=large)
    assert npu.push(model, compile=CompileOptions(dynamic_batch_size=[2, 4])).check == "passed"
    assert npu.history("model").active.manifest.check.tolerance.relative == 1e-2
    assert npu.run("model", {"x": np.ones((4, 4))})["Node_0:0:y"].shape == (4, 4)
    cancel(npu, atc, model)


def test_the_device_builds_where_the_host_cannot(npu, atc, save, tmp_path, monkeypatch):
    hide_the_hosts_atc(monkeypatch)
    model = save(RELU)
    atc.behave(weight_bytes=2_000_000)
    report = edgehaul.compile(model, tmp_path / "net.om", EXACT, device=npu)
    assert (report.atc.place, edgehaul.inspect(report.output).weight_bytes) == ("device", 2_000_000)
    assert npu.push(model, compile=EXACT).check == "passed"
    assert [call["compilers"] for call in atc.calls()] == ["1"]

    atc.behave(lacks=["Relu"])
    with pytest.raises(errors.UnsupportedModelError, match="E13010 at Relu_0"):
        npu.push(model)
    with pytest.raises(errors.UsageError, match="takes only"):
        npu._client.builder.build([File.of(model, "other")], AtcOptions("Ascend310P3"), tmp_path / "no.om")
    cancel(npu, atc, model)
    assert wait_until(lambda: len(list((npu.store / "scratch").iterdir())) <= 1)  # The serving release has one.


def test_the_simulator_takes_onnx_where_the_host_has_atc(home, save, old, tmp_path, monkeypatch):
    atc = StandInAtc(tmp_path / "cann", monkeypatch)
    (aipp := tmp_path / "aipp.cfg").write_text("aipp_op { aipp_mode: static }")
    pictures = save("g (float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) { y = Relu(x) }")
    with Board(home, "sim", monkeypatch, 'backend = "ascend-sim"') as board:
        result = board.push(old, compile=CompileOptions(soc="Ascend310B4"))
        assert (result.check, result.simulated) == ("passed", True)
        assert board.run("net", {"x": np.ones((1, 4))})["Node_0:0:y"].tolist() == [[2] * 4]
        assert not board.push(old, compile=CompileOptions(soc="Ascend310B4")).changed

        result = board.push(pictures, compile=CompileOptions(soc="Ascend310B4", aipp=aipp))
        assert (result.check, "(AIPP)" in result.check_reason) == ("skipped", True)
        assert "--insert_op_conf=aipp.cfg" in atc.calls()[-1]["arguments"]
        with pytest.raises(errors.UsageError, match="--aipp is for Ascend"):
            board.push(pictures, backend="cpu", compile=CompileOptions(aipp=aipp))

        hide_the_hosts_atc(monkeypatch)
        with pytest.raises(errors.UnsupportedModelError, match=r"runs \.om.*CANN"):
            board.push(old)


def test_a_bfloat16_mode_is_checked_with_the_bounds_of_bfloat16(atc, save, tmp_path):
    def floats(mode):
        job = ATC.prepare(save(RELU), CompileOptions(precision_mode=mode), {"source": None})
        (folder := tmp_path / mode).mkdir()
        chip = ATC.find_toolchain(CompileOptions(soc="Ascend310B4"), None)
        return ATC.build(job, chip, folder, None).reference.precision.floats

    assert (floats("mixed_float16"), floats("mixed_bfloat16")) == ("float16", "bfloat16")
