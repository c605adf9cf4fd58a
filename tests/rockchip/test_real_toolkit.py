"""Rockchip's real toolkit and simulator, on real models. `make test-rknn` runs these."""

import numpy as np
import pytest

import edgehaul
from edgehaul import CompileOptions, ImageOptions
from support.backends import running
from support.board import Board
from support.rockchip import install_runtime, install_toolkit

pytestmark = [pytest.mark.rknn, pytest.mark.timeout(900)]


@pytest.fixture(autouse=True)
def toolkit(home):
    install_toolkit(real=True)


@pytest.mark.parametrize("precision", ["float16", "int8"])
@pytest.mark.parametrize("soc", ["rk3562", "rk3566", "rk3568", "rk3576", "rk3588", "rv1126b"])
def test_the_toolkits_files_are_read_and_load_in_the_stand_in_runtime(save, tmp_path, monkeypatch, soc, precision):
    model = save("g (float[1, 3, 4, 5] x) => (float[1, 3, 4, 5] y) { y = Relu(x) }")
    x = np.arange(-9, 51, dtype="float32").reshape(1, 3, 4, 5)
    int8 = {"quantize": "static", "calibration": [{"x": x}, {"x": x[:, ::-1].copy()}]} if precision == "int8" else {}
    edgehaul.compile(model, built := tmp_path / "net.rknn", CompileOptions(soc=soc, **int8))
    header, source = edgehaul.inspect(built), edgehaul.inspect(model)
    assert (header.soc, header.precision, header.toolkit_version) == (soc, precision, "2.5.0")
    assert (header.inputs, header.outputs) == (source.inputs, source.outputs)
    npu = install_runtime(tmp_path / "root", monkeypatch, soc, runs=soc)
    with running("rknn", built) as (loaded, _):
        np.testing.assert_array_equal(loaded.run({"x": x})["y"], np.maximum(x, 0))
    npu.assert_clean()


@pytest.mark.parametrize("precision", ["float16", "int8"])
@pytest.mark.parametrize(
    ("path", "shapes", "images", "min_snr_db"),
    [
        ("vdsr/vdsr.onnx", {"x": (1, 1, 96, 96)}, ImageOptions(), None),
        ("onnx/ultraface_rfb320.onnx", {}, ImageOptions(mean=(127,), std=(128,)), 24),
    ],
    ids=["vdsr", "ultraface"],
)
def test_real_models_serve_checked(data, home, monkeypatch, path, shapes, images, min_snr_db, precision):
    pictures = data / "vdsr/set5"
    int8 = {"quantize": "static", "calibration": pictures, "min_snr_db": min_snr_db} if precision == "int8" else {}
    options = CompileOptions(input_shapes=shapes, **int8)
    with Board(home, "sim", monkeypatch, 'backend = "rknn-sim"\nsoc = "rk3588"') as sim:
        pushed = sim.push(data / path, name="net", compile=options, inputs=pictures, images=images)
        description, release = sim.describe("net"), sim.history("net").active
        print(release.manifest.compiled["rknn"], [(each.name, each.snr_db) for each in release.check.outputs])
        assert (pushed.check, pushed.simulated) == ("passed", True) and f"in {precision}" in description.note
        answers = sim.run("net", {spec.name: np.zeros(spec.shape, spec.dtype) for spec in description.inputs})
        assert answers.simulated and list(answers) == [spec.name for spec in edgehaul.inspect(data / path).outputs]
        if precision == "int8" and not images.std:
            with pytest.raises(edgehaul.InvalidInputError, match="scaled from 0 to 1"):
                sim.run("net", {"x": np.full(shapes["x"], 255, "float32")})
