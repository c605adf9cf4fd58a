import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

import edgehaul
from edgehaul.tools.examples import VdsrOptions, build_vdsr
from edgehaul_core.errors import InvalidInputError, NotFoundError, UsageError
from support.board import deploy, deploy_json

X = np.kron(np.random.default_rng(0).uniform(0.3, 0.7, (1, 1, 3, 4)), np.ones((5, 5))).astype(np.float32)


def run(path, x=X):
    return onnxruntime.InferenceSession(path).run(["y"], {"x": x})[0]


def origin_of_weights(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}["edgehaul.weights"]


@pytest.fixture
def build(home, tmp_path):
    return lambda name="vdsr.onnx", **options: build_vdsr(tmp_path / name, VdsrOptions(**options))


@pytest.fixture
def weights(data, tmp_path):
    """A copy that a test may change."""
    (tmp_path / "weights").mkdir()
    for file in (data / "vdsr/weights").iterdir():
        shutil.copyfile(file, tmp_path / "weights" / file.name)
    return tmp_path / "weights"


@pytest.mark.parametrize(("layout", "axes"), [("oihw", (0, 1, 2, 3)), ("OHWI", (0, 2, 3, 1)), ("hwio", (2, 3, 1, 0))])
def test_each_weights_layout_gives_the_checkpoints_network(build, weights, data, layout, axes):
    for file in weights.glob("*_w.npy"):
        np.save(file, np.load(file).transpose(axes).astype(">f8"))
    report = build(weights=weights, weights_layout=layout)
    np.testing.assert_allclose(run(report.output), run(data / "vdsr/vdsr.onnx"), atol=1e-5)
    assert (report.warnings, origin_of_weights(report.output)) == ((), "given")


def test_last_bias_and_final_relu_act_before_the_residual_add(build, weights):
    residual = run(build(weights=weights).output) - X
    np.save(weights / "conv20_b.npy", np.float32([0.01]))
    assert (residual + 0.01).min() < 0
    np.testing.assert_allclose(
        run(build(weights=weights, final_relu=True).output), X + np.maximum(residual + 0.01, 0), atol=1e-6
    )


def test_random_weights_are_seeded_marked_and_announced(build, tmp_path):
    done = deploy("example", "vdsr", "-o", tmp_path / "cli.onnx")
    assert "for timing only" in done.stderr
    assert origin_of_weights(build().output) == "random"
    assert (tmp_path / "cli.onnx").read_bytes() == (tmp_path / "vdsr.onnx").read_bytes()
    assert 1e-3 < np.abs(run(tmp_path / "vdsr.onnx") - X).max() < 1


def test_command_fixes_sizes_and_layout(data, home, tmp_path):
    flags = "--image-width", 20, "--image-height", 15, "--batch", 2, "--layout", "nhwc"
    report = deploy_json("example", "vdsr", "-o", tmp_path / "v.onnx", "--weights", data / "vdsr/weights", *flags)
    header, batch = edgehaul.inspect(report["output"]), np.concatenate([X, 1 - X])
    assert header.inputs[0].shape == header.outputs[0].shape == tuple(report["shape"]) == (2, 15, 20, 1)
    expected = np.concatenate([run(data / "vdsr/vdsr.onnx", x[None]) for x in batch])
    np.testing.assert_allclose(run(report["output"], batch.transpose(0, 2, 3, 1))[..., 0], expected[:, 0], atol=1e-5)


@pytest.mark.parametrize(
    ("options", "share", "error", "generated"),
    [
        ({"type": "f16"}, 0.55, 0.002, False),
        ({"type": "qasymm8"}, 0.35, 0.02, True),
        ({"type": "qasymm8", "layout": "nhwc", "calibration": [{"x": X}]}, 0.35, 0.02, False),
    ],
)
def test_narrow_types_are_smaller_and_stay_close(build, data, options, share, error, generated):
    report, source = build(weights=data / "vdsr/weights", **options), data / "vdsr/vdsr.onnx"
    y = run(report.output, X.reshape(1, 15, 20, 1) if "layout" in options else X).reshape(X.shape)
    assert report.size_bytes < share * source.stat().st_size
    assert np.sqrt(np.mean((y - run(source)) ** 2)) < error
    assert any("generated pictures" in warning for warning in report.warnings) == generated


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("conv7_w.npy", np.zeros((3, 3, 64, 64)), r"conv7_w.npy has shape \(3, 3, 64, 64\).*--weights-layout hwio"),
        ("conv0_w.npy", np.zeros((64, 3, 3, 3)), "not VDSR's weights"),
        ("conv20_b.npy", np.zeros(64), r"must have \(1,\)"),
        ("conv1_b.npy", np.zeros(64, np.uint8), "holds uint8"),
        ("conv1_b.npy", np.full(64, 1e300), "NaN or infinite"),
        ("conv1_b.npy", np.array([{}]), "pickled"),
        ("conv1_w.npy", 1000, "conv1_w.npy is damaged"),
        ("conv1_w.npy", 0, "conv1_w.npy is empty"),
        ("conv18_b.npy", None, "lacks conv18_b.npy"),
    ],
)
def test_bad_weight_file_is_named_and_the_old_output_stays(build, weights, tmp_path, name, content, message):
    file = weights / name
    if content is None:
        file.unlink()
    elif isinstance(content, int):
        file.write_bytes(file.read_bytes()[:content])
    else:
        np.save(file, content)
    (tmp_path / "vdsr.onnx").write_text("old")
    with pytest.raises((InvalidInputError, NotFoundError), match=message):
        build(weights=weights)
    assert (tmp_path / "vdsr.onnx").read_text() == "old"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_width": 0}, "--image-width is 0"),
        ({"batch": -1}, "--batch is -1"),
        ({"type": "fp16"}, "Did you mean 'f16'"),
        ({"calibration": [{"x": X}]}, "needs --type qasymm8"),
        ({"weights_layout": "hwio"}, "needs --weights"),
        ({"weights": "absent"}, "no folder absent"),
        ({"name": "absent/vdsr.onnx"}, "no folder"),
        ({"name": "."}, "not a regular file"),
        ({"name": "vdsr.ort"}, "deploy compile"),
    ],
)
def test_wrong_options_are_refused(build, options, message):
    with pytest.raises((UsageError, NotFoundError), match=message):
        build(**options)
