"""Building and simulating `.rknn` models: with a stand-in toolkit, and under `make test-rknn` with Rockchip's."""

from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import edgehaul
from edgehaul import CompileOptions
from edgehaul.compiler.report import TUNING_KEY
from edgehaul.release.tune_options import Budget
from edgehaul.release.tuning_metadata import HardwareKind, TuningMetadata, VendorBuildOptions
from edgehaul_core import errors
from edgehaul_core.rockchip.toolkit_job import cause_in
from support.board import Board, deploy, has_ended, wait_until
from support.models import X
from support.rockchip import install_toolkit
from support.rockchip.files import write_rknn

RELU = "g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"
CONVOLUTION = "g (float[1, 3, h, v] x) => (float[1, 4, h, v] y) { y = Conv<pads = [1, 1, 1, 1]>(x, w) }"
WEIGHTS = np.random.default_rng(0).standard_normal((4, 3, 3, 3), np.float32)
SAMPLES = [{"x": np.random.default_rng(seed).standard_normal((1, 3, 6, 8), np.float32)} for seed in range(3)]
INT8 = {"input_shapes": {"x": (1, 3, 6, 8)}, "quantize": "static", "calibration": SAMPLES}


@pytest.fixture(params=["stand-in", pytest.param("real", marks=[pytest.mark.rknn, pytest.mark.timeout(900)])])
def toolkit(request, home):
    install_toolkit(real=request.param == "real")


@pytest.fixture
def sim(home, monkeypatch):
    with Board(home, "sim", monkeypatch, 'backend = "rknn-sim"\nsoc = "rk3588"') as device:
        yield device


def build(model, soc="rk3588", **options):
    return edgehaul.compile(model, model.with_suffix(".rknn"), CompileOptions(soc=soc, **options))


def test_compile_compares_in_the_simulator_and_caches(toolkit, save, monkeypatch):
    model = save(RELU)
    monkeypatch.chdir(model.parent)
    done = deploy("compile", model.name, "-o", "first.rknn", "--soc", "rk3588s")
    assert "for rk3588 in float16" in done.stdout and "in Rockchip's simulator" in done.stdout
    assert "batch of x was fixed to 1" in done.stderr
    report = build(model)
    assert report.cached and [output.passed for output in report.comparison] == [True]
    assert Path(report.output).read_bytes() == Path("first.rknn").read_bytes()
    assert not build(model, "rk3566").cached and edgehaul.inspect(report.output).soc == "rk3566"


def test_compile_takes_the_shapes_of_a_model_tuned_for_another_vendor_as_a_push_does(toolkit, sim, save):
    hardware = HardwareKind("ascend", "AscendCL", "aarch64", "", 4, ())
    options = VendorBuildOptions(precision_mode="force_fp32", input_shapes={"x": (3, 4)})
    tuning = TuningMetadata(
        variant="v", hardware=hardware, budget=Budget(40), check_digest="", backend="ascend", build=options
    )
    onnx.helper.set_model_props(model := onnx.load(path := save(RELU)), {TUNING_KEY: tuning.to_json()})
    onnx.save(model, path)
    sim.push(path, name="net", backend="rknn-sim")
    assert edgehaul.inspect(build(path).output).inputs[0].shape == sim.describe("net").inputs[0].shape == (3, 4)


def test_a_model_keeps_its_names_shapes_layout_and_types(toolkit, sim, save):
    model = save(
        """g (float[1, 3, 4, 5] x, float16[1, 4] h, int64[1, 2] i)
        => (float[1, 3, 4, 5] y, float16[1, 4] o, int64[1, 2] twice) { y = Relu(x)  o = Relu(h)  twice = Add(i, i) }"""
    )
    assert sim.push(model, name="net", compile=CompileOptions(layout="nhwc")).check == "passed"
    x = np.arange(-9, 51, dtype="float32").reshape(1, 4, 5, 3)
    answers = sim.run("net", {"x": x, "h": (X - 2).astype("float16"), "i": np.array([[3, 4]])})
    expected = {"y": np.maximum(x, 0), "o": np.maximum(X - 2, 0).astype("float16"), "twice": np.array([[6, 8]])}
    for name, array in expected.items():
        np.testing.assert_array_equal(answers[name], array, strict=True)
    assert answers.simulated and "not executed" in sim.describe("net").note
    (simulator,) = psutil.Process(sim.model().worker_pid).children()
    sim.kill_agent()
    wait_until(lambda: has_ended(simulator.pid))


@pytest.mark.parametrize(("min_snr_db", "mixed"), [(None, False), (55, True)])
def test_the_simulated_device_repeats_an_int8_build(toolkit, sim, save, min_snr_db, mixed):
    model = save(CONVOLUTION, "net.onnx", w=WEIGHTS)
    report = build(model, min_snr_db=min_snr_db, **INT8)
    assert (report.rknn.precision, report.rknn.calibration_samples, bool(report.rknn.min_cosine)) == ("int8", 3, mixed)
    assert sim.push(model, compile=CompileOptions(min_snr_db=min_snr_db, **INT8)).check == "passed"
    (on_host,), (on_device,) = report.comparison, sim.history("net").active.check.outputs
    assert on_device.snr_db == pytest.approx(on_host.snr_db) and (on_host.snr_db > 55) == mixed
    with pytest.raises(errors.UnsupportedModelError, match="lacks its calibration samples"):
        sim.push(report.output, source=model, inputs=SAMPLES)


def test_an_rknn_file_runs_in_the_simulator_only_from_its_source(toolkit, sim, save):
    model = save(RELU)
    built = build(model).output
    assert sim.push(built, name="bare").check == "skipped"
    with pytest.raises(errors.UnsupportedModelError, match="without its source"):
        sim.run("bare", {"x": X})
    assert sim.push(built, source=model).check == "passed"


def test_what_the_toolkit_cannot_build_is_explained(toolkit, save):
    with pytest.raises(errors.CompileError, match=r"cannot build the model for the rk3588: The input 0 of NonZero"):
        build(save("g (float[1, 4] x) => (int64[2, n] y) { y = NonZero(x) }"))
    report = build(model := save("g (float[1, 2, 2] x) => (float[1] y) { y = Det(x) }"))
    assert any("no kernel for Det" in warning for warning in report.warnings)
    assert build(model).warnings == report.warnings
    with pytest.raises(errors.CompileError, match=r"simulator the model differs.*Calibrate on more"):
        build(model := save(CONVOLUTION, "strict.onnx", w=WEIGHTS), min_snr_db=100, **INT8)
    assert not model.with_suffix(".rknn").exists()


def test_a_crash_of_the_toolkit_is_told_by_its_last_errors():
    log = (
        "E RKNN: [01:30:27.036] Unkown op target: 0\n\x1b[1;31mE\x1b[0m \x1b[1;31mbuild: Not Support Dtype: 2\x1b[0m\n"
    )
    assert cause_in(log) == "build: Not Support Dtype: 2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"soc": None}, "must know the chip"),
        ({"soc": "Ascend310B4"}, "not one of Rockchip's chips"),
        ({"precision_mode": "force_fp16"}, r"^--precision-mode is for atc\."),
        ({"quantize": "dynamic"}, "does not apply to an .rknn"),
        ({**INT8, "calibration_ranges": "percentile"}, "no --calibration-ranges percentile"),
        ({}, "--input-shape x=1,3,N,N"),
        (INT8, "RKNN SDK License.*deploy toolchain install rknn"),
    ],
)
def test_refusals_that_need_no_toolkit(save, options, message):
    with pytest.raises(errors.EdgehaulError, match=message):
        build(save(CONVOLUTION, w=WEIGHTS), **options)


def test_soc_belongs_to_both_vendors(old):
    with pytest.raises(errors.UsageError, match=r"--soc is for atc or rknn-toolkit2.*\.om or \.rknn"):
        edgehaul.compile(old, old.with_name("out.onnx"), CompileOptions(soc="rk3588"))


def test_the_simulator_says_how_to_get_its_toolchain_and_refuses_another_chip(sim, old, tmp_path):
    with pytest.raises(errors.BackendError, match=r"not installed in .*deploy toolchain install rknn"):
        sim.push(old)
    install_toolkit()
    with pytest.raises(errors.UsageError, match="--soc is rk3566, and the device's chip is rk3588"):
        sim.push(old, compile=CompileOptions(soc="rk3566"))
    with pytest.raises(errors.UnsupportedModelError, match="built for rk3566"):
        sim.push(write_rknn(tmp_path / "net.rknn", soc="rk3566"))
