"""Tuning atc's precision modes, with a stand-in atc and a stand-in runtime that computes Relu, at made-up speeds."""

import json
from dataclasses import replace

import numpy as np
import pytest

import edgehaul
from edgehaul import CompileOptions, TuneOptions
from edgehaul.cli.views.tuning import show_tuning
from edgehaul.performance.tuning.report import Speed
from edgehaul.performance.tuning.trials import DeviceTrials
from edgehaul.release.tuning_metadata import TuningMetadata, VendorBuildOptions, read_tuning_metadata
from edgehaul_core import errors
from support.ascend import install_stand_in
from support.atc import StandInAtc
from support.board import Board

RELU = "g (float[n, k] x) => (float[n, k] y) { y = Relu(x) }"
SHAPES = {"x": (1, 4)}
BEYOND_FLOAT16 = [{"x": np.array([[1e5, 2, -3, last]], np.float32)} for last in (4, 5)]
SPEEDS = {"force_fp32": 0.6, "must_keep_origin_dtype": 0.4, "allow_mix_precision": 1.5}
REFUSING_CHIP = """
    from edgehaul_agent.backends import ascend
    from edgehaul_core.errors import BackendError
    load = ascend.AscendDevice.load
    def refusing(device, files, options):
        if b"<allow_mix_precision>" in files.path.read_bytes():
            raise BackendError("the chip refuses this model")
        return load(device, files, options)
    ascend.AscendDevice.load = refusing
"""


@pytest.fixture
def atc(tmp_path, monkeypatch):
    def speed(trials, variant):
        ratio = SPEEDS.get(variant.precision_mode, 1.0) / SPEEDS.get(trials.baseline.precision_mode, 1.0)
        return Speed(1 / ratio, ratio, ratio * 0.99, ratio * 1.01)

    def measure(trials, variant):
        results, _, on_data = real(trials, variant)
        return results, speed(trials, variant), on_data

    real = DeviceTrials.measure
    monkeypatch.setattr(DeviceTrials, "_time", lambda *_: Speed(1.0))
    monkeypatch.setattr(DeviceTrials, "measure", measure)
    monkeypatch.setattr(DeviceTrials, "confirm", speed)
    install_stand_in(tmp_path / "cann", monkeypatch, "Ascend310P3")
    return StandInAtc(tmp_path / "cann")


@pytest.fixture
def npu(atc, home, monkeypatch):
    with Board(home, "npu", monkeypatch, 'backend = "ascend"') as board:
        yield board


def test_the_fastest_mode_within_the_budget_wins_and_a_plain_push_uses_it(npu, atc, save, tmp_path, capsys):
    atc.behave(no_kernel_in=["allow_fp32_to_fp16"], mark_mode=True)
    npu.inject("worker", REFUSING_CHIP)
    tuned = tmp_path / "tuned.onnx"
    tuning = npu.tune(save(RELU), tuned, inputs=BEYOND_FLOAT16, input_shapes=SHAPES, backend="ascend")
    rows = {row.precision_mode: (row.verdict, row.detail) for row in tuning.candidates}
    for mode, verdict, reason in [
        (None, "over budget", "output 'y'"),
        ("allow_mix_precision", "failed", "the chip refuses"),
        ("allow_fp32_to_fp16", "failed", "EZ3003 at Relu_0"),
        ("must_keep_origin_dtype", "beaten", "takes 1.50 times as long"),
        ("force_fp32", "chosen", ""),
        ("mixed_bfloat16", "failed", "mixed_bfloat16 on Ascend310P3"),
    ]:
        assert rows[mode][0] == verdict and reason in rows[mode][1], rows
    show_tuning("npu", tuning)
    assert "the original misses the budget, so speed-ups are over" in " ".join(capsys.readouterr().out.split())

    pushed = npu.push(tuned)
    assert (pushed.check, pushed.check_sample_kind) == ("passed", "real")
    assert {"--precision_mode=force_fp32", "--input_shape=x:1,4"} < set(pushed.compiled["atc"]["arguments"])
    compiled = edgehaul.compile(tuned, tmp_path / "tuned.om", CompileOptions(soc="Ascend310P3"))
    assert "--precision_mode=force_fp32" in compiled.atc.arguments
    with pytest.raises(errors.CheckFailedError, match="force_fp16"):
        npu.push(tuned, compile=CompileOptions(precision_mode="force_fp16"))


def test_a_push_tunes_with_the_devices_atc_and_keeps_the_gears_and_layout(npu, atc, save, monkeypatch):
    monkeypatch.setattr("edgehaul.compiler.ascend.atc.find_toolkit", lambda: None)
    model = save("g (float[n, 3, 2, 4] x) => (float[n, 3, 2, 4] y) { y = Relu(x) }")
    samples = [{"x": each} for each in np.random.default_rng(0).normal(size=(2, 1, 2, 4, 3)).astype(np.float32)]
    options = CompileOptions(dynamic_batch_size=[1, 2], layout="nhwc")
    result = npu.push(model, tune=TuneOptions(max_candidates=1), inputs=samples, compile=options, backend="ascend")
    assert (result.check, result.compiled["tuning"]["chosen"]["precision_mode"]) == ("passed", "allow_mix_precision")
    assert "--precision_mode=allow_mix_precision" in atc.calls()[-1]["arguments"]
    assert {call["compilers"] for call in atc.calls()} == {"1"}
    assert npu.run("model", {"x": np.ones((2, 2, 4, 3))})["Node_0:0:y"].shape == (2, 2, 4, 3)
    assert not npu.push(
        model, tune=TuneOptions(max_candidates=1), inputs=samples, compile=options, backend="ascend"
    ).changed


def test_a_mode_that_the_user_names_is_the_only_one(npu, atc, save):
    given = {"tune": True, "inputs": BEYOND_FLOAT16, "backend": "ascend"}
    with pytest.raises(errors.CheckFailedError, match="the original itself misses the budget"):
        npu.push(save(RELU), compile=CompileOptions(precision_mode="fp16", input_shapes=SHAPES), **given)
    assert len(atc.calls()) == 1
    with pytest.raises(errors.UsageError, match="--tune contradicts --aipp"):
        npu.push(save(RELU), compile=CompileOptions(aipp=__file__), **given)


def test_the_npus_modes_compete_on_a_device_whose_own_back_end_is_the_cpu(atc, board, save, tmp_path, monkeypatch):
    monkeypatch.setitem(SPEEDS, "allow_mix_precision", 3.0)
    monkeypatch.setattr("edgehaul.performance.tuning.backends.BACKENDS", ["cpu", "ascend"])
    atc.behave(no_kernel_in=["force_fp16"])
    samples = {"x": np.array([[1, -2, 3, 4]], np.float32)}
    tuning = board.tune(
        save(RELU), tmp_path / "t.onnx", TuneOptions(max_candidates=2), inputs=samples, input_shapes=SHAPES
    )
    assert [row.verdict for row in tuning.candidates] == ["beaten", "failed", "chosen"]
    assert tuning.chosen.name == "ascend, --precision-mode allow_mix_precision"
    metadata = read_tuning_metadata(tmp_path / "t.onnx")
    assert (metadata.backend, metadata.build.precision_mode) == ("ascend", "allow_mix_precision")

    assert "build" not in json.loads(replace(metadata, build=None).to_json())
    with pytest.raises(errors.CorruptModelError, match="precision mode"):
        TuningMetadata.from_json(metadata.to_json().replace('"allow_mix_precision"', '"--help"'), "t.onnx")


def test_the_users_options_replace_the_stored_ones():
    stored = VendorBuildOptions(precision_mode="origin", opset=13, dynamic_batch_size=(1, 2))
    merged = stored.under(CompileOptions(opset=11, dynamic_dims=((1,), (4,))))
    assert (merged.precision_mode, merged.opset, merged.gears) == ("origin", 11, ("dims", ((1,), (4,))))
