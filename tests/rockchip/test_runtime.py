"""The rknn back end, against a stand-in for librknnrt. Nothing here has run on an NPU."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import edgehaul
from edgehaul_agent.backends import rknn
from edgehaul_agent.backends.rknn import api, layers, library, tensors
from edgehaul_core import errors
from edgehaul_core.messages import DeviceSettings
from edgehaul_core.tensors import TensorSpec
from support.backends import running
from support.board import Board, deploy, has_ended, wait_until
from support.models import X
from support.rockchip import install_runtime, install_toolkit
from support.rockchip.files import write_rknn

IMAGE = TensorSpec("x", "float32", (2, 3, 4, 5))


@pytest.fixture
def npu(tmp_path, monkeypatch):
    return install_runtime(tmp_path / "root", monkeypatch)


@pytest.fixture
def relu(tmp_path):
    return write_rknn(tmp_path / "net.rknn")


def board_with(npu, home, monkeypatch):
    board = Board(home, "rock", monkeypatch, 'backend = "rknn"')
    board.inject("worker", npu.worker_code)
    return board


@pytest.mark.field_report("airockchip/rknn-toolkit2#258", "airockchip/rknn-toolkit2#304")
@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("shape", [(2, 3, 4, 5), (1, 3, 3, 3)])
def test_callers_use_the_sources_layout_and_types(npu, tmp_path, shape, int8):
    kinds = [("x", "float32", shape), ("i", "int64", (2, 2)), ("m", "bool", (4,)), ("s", "float32", ())]
    inputs = [TensorSpec(*kind) for kind in kinds]
    outputs = [replace(spec, name=f"{spec.name}_out") for spec in inputs]
    given = {name: (np.arange(np.prod(size)) + 1).reshape(size).astype(dtype) for name, dtype, size in kinds}
    with running(rknn, write_rknn(tmp_path / "net.rknn", inputs, outputs, int8=int8)) as (model, description):
        answers = model.run(given)
    assert (description.inputs, description.outputs) == (tuple(inputs), tuple(outputs))
    for name, array in given.items():
        np.testing.assert_array_equal(answers[f"{name}_out"], array, strict=True)
    npu.assert_clean()


def test_a_tensor_that_the_runtime_shows_otherwise_than_the_file():
    def matched(shape, theirs, channels_last=(), name=b"x"):
        found = api.TensorAttributes(0, 4, theirs, name, fmt=api.NHWC)
        return tensors.match_tensors([replace(IMAGE, shape=shape)], [found], channels_last)[0]

    assert not matched((1, 4, 5, 3), (1, 4, 5, 3)).turned and not matched((1, 3, 3, 3), (1, 3, 3, 3), ["x"]).turned
    output = matched((1, 2, 1, 2), (1, 1, 2, 2))
    assert output.unpack(np.arange(4.0).reshape(output.shape)).ravel().tolist() == [0, 2, 1, 3]
    with pytest.raises(errors.UnsupportedModelError, match=r"the shape \[1, 4, 5, 2\]"):
        matched((1, 3, 4, 5), (1, 4, 5, 2))
    with pytest.raises(errors.UnsupportedModelError, match="finds the tensors other"):
        matched((1, 3, 4, 5), (1, 4, 5, 3), name=b"other")


@pytest.mark.parametrize(
    ("mask", "concurrency", "calls", "where"),
    [
        (0, None, ["init", "dup", "dup"], "(NPU)"),
        (0, 1, ["init"], "(NPU)"),
        (4, None, ["init", "mask 4"], "(NPU core 2)"),
        (7, None, ["init", "mask 7"], "(NPU cores 0+1+2)"),
        (3, 3, ["init", "mask 1", "dup", "mask 2", "dup", "mask 1"], "(NPU)"),
    ],
)
def test_device_index_is_the_core_mask(npu, relu, mask, concurrency, calls, where):
    with running(rknn, relu, settings=DeviceSettings(mask), concurrency=concurrency) as (_, description):
        assert npu.record() == calls and description.provider == f"librknnrt 2.5.0-stand-in {where}"
    npu.assert_clean()


def test_a_chip_with_one_core_gets_no_mask(tmp_path, monkeypatch):
    npu = install_runtime(tmp_path, monkeypatch, "rk3568", cores=1, runs="rk3566")
    with running(rknn, write_rknn(tmp_path / "net.rknn", soc="rk3566")):
        assert npu.record() == ["init"]
    with pytest.raises(errors.DriverError, match="no core mask of the rk3568's NPU"):
        rknn.probe(DeviceSettings(1))


@pytest.mark.parametrize("function", sorted(set(api.ARGUMENTS) - {"rknn_destroy"}))
def test_a_failed_call_is_named_and_leaks_no_context(npu, relu, function):
    npu.fail(function, -4)
    with (
        pytest.raises(errors.OutOfMemoryError, match=rf"{function} failed with -4 \(memory"),
        running(rknn, relu, settings=DeviceSettings(3), concurrency=2) as (model, _),
    ):
        model.run({"x": X})
    npu.assert_clean()


def test_a_probe_says_what_the_board_lacks(npu, monkeypatch):
    def refusal(kind, match):
        with pytest.raises(errors.BackendError, match=match) as caught:
            rknn.probe(DeviceSettings())
        assert type(caught.value) is kind

    assert rknn.probe(DeviceSettings(soc="rk3566")).soc == "rk3588"
    monkeypatch.setattr(library, "_FOLDERS", ())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(npu.root))
    refusal(errors.BackendError, r"librknnrt\.so is not in any of .*Copy librknnrt\.so")
    (npu.root / "librknnrt.so").write_text("a saved web page")
    refusal(errors.BackendError, "cannot be used.*another processor")
    shutil.rmtree(npu.root / "proc")
    refusal(errors.DriverError, 'names no Rockchip chip.*soc = "rk3588"')
    assert rknn.board.chip("RK3576") == "rk3576"
    with monkeypatch.context() as unprivileged:
        unprivileged.setattr(os, "access", lambda path, mode: path.name != "card1")
        refusal(errors.DriverAccessError, "may not open .*card1")
    (npu.root / "dev/dri/card1").unlink()
    refusal(errors.DriverError, "card1 are missing.*container")
    shutil.rmtree(npu.root / "sys/class/drm/card1")
    refusal(errors.DriverError, "no rknpu driver.*rknn-sim")
    (npu.root / "dev/rknpu").touch()
    refusal(errors.DriverError, "names no Rockchip chip")


def test_layer_times_are_medians_in_either_form_of_the_table():
    old = "ID OpType DataType Target InputShape OutputShape DDR Cycles NPU Cycles Total Cycles Time(us) FullName\n"
    tables = [f"{old}1 Conv INT8 NPU (1,3),(8) (1,8) 1 2 3 {time_us} Conv:first layer\n" for time_us in (900, 10, 12)]
    (layer,) = layers.trace_of(tables).layers
    assert (layer.name, layer.op, layer.unit, layer.time_ns) == ("first layer", "Conv", "NPU", 12_000)
    assert "no table" in layers.trace_of(["something else"]).reason


def test_an_agent_builds_for_its_chip_serves_profiles_and_recovers(npu, home, monkeypatch, save):
    install_toolkit()
    source = save("g (float[n, 3, 4, 5] x) => (float[n, 3, 4, 5] y) { y = Relu(x) }", "net.onnx")
    with board_with(npu, home, monkeypatch) as rock:
        pushed = rock.push(source)
        assert (pushed.check, pushed.simulated, rock.describe("net").soc) == ("passed", False, "rk3588")
        assert rock.history("net").active.manifest.stand_in is None

        def ask(seed):
            x = np.random.default_rng(seed).integers(-99, 99, (1, 3, 4, 5)).astype("float32")
            np.testing.assert_array_equal(rock.run("net", {"x": x})["y"], np.maximum(x, 0))

        with ThreadPoolExecutor(4) as clients:
            list(clients.map(ask, range(24)))
        report = deploy("doctor", "-d", "rock").stdout
        assert "the driver finds rk3588 NPU" in report and "net passed its check on librknnrt" in report
        profiled = rock.profile(source, edgehaul.ProfileOptions(runs=3)).layers
        assert [(layer.name, layer.unit, layer.share) for layer in profiled] == [
            ("x", "CPU", 0.1),
            ("/head/Relu", "NPU", 0.6),
            ("OutputOperator#3", "CPU", 0.3),
        ]
        with pytest.raises(edgehaul.CheckFailedError, match=r"computes in float16.*still serving"):
            rock.push(save("g (float[1, 4] x) => (float[1, 4] y) { y = Neg(x) }"), name="net")
        pid = rock.agent.pid
        rock.stop_agent()
        wait_until(lambda: has_ended(pid))
        npu.assert_clean()
        ask(0)
        npu.fail("rknn_run", -2)
        with pytest.raises(errors.BackendError, match="the NPU timed out"):
            ask(1)
        npu.fail("nothing")
        wait_until(lambda: rock.model().state == "serving")
        ask(2)


def test_a_wrong_chip_or_an_old_runtime_is_refused_before_anything_is_sent(tmp_path, home, monkeypatch, old):
    npu = install_runtime(tmp_path / "root", monkeypatch, version="2.3.2")
    with board_with(npu, home, monkeypatch) as rock:
        for model, cause in (
            (write_rknn(tmp_path / "a.rknn", soc="rk3566", toolkit="2.3.2"), "built for rk3566"),
            (write_rknn(tmp_path / "b.rknn"), r"has librknnrt 2\.3\.2"),
            (old, r"has librknnrt 2\.3\.2"),
        ):
            with pytest.raises(edgehaul.UnsupportedModelError, match=cause):
                rock.push(model)
        assert rock.blobs() == set() and npu.record() == []
        either = edgehaul.CompileOptions(targets=["rknn", "cpu"], soc="rk3588")
        assert rock.push(old, compile=either).backend == "cpu"
