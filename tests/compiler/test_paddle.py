import json

import numpy as np
import onnxruntime
import pytest

import edgehaul
from edgehaul.compiler.formats import paddle
from edgehaul.compiler.formats.paddle import PaddleModel, find_paddle
from edgehaul.state.home import Home
from edgehaul.state.scratch import scratch_folder
from edgehaul.toolchains.environment import ToolchainEnvironment
from edgehaul.toolchains.specs import PADDLE
from edgehaul_core.errors import (
    CompileError,
    CorruptModelError,
    NotFoundError,
    TimedOutError,
    UnsupportedModelError,
    UsageError,
)
from support.toolchains import output_of

PADDLE_3_EXPORT = """
import numpy, paddle
from paddle import nn
paddle.seed(0)
features = (nn.Conv2D(3, 8, 3), nn.BatchNorm2D(8), nn.ReLU(), nn.AdaptiveAvgPool2D(1))
net = nn.Sequential(*features, nn.Flatten(), nn.Linear(8, 4))
net.eval()
x = paddle.rand([2, 3, 16, 16])
numpy.savez("paddle.npz", x=x.numpy(), y=net(x).numpy())
paddle.jit.save(net, "net/inference", [paddle.static.InputSpec([None, 3, 16, 16], name="x")])
"""


@pytest.fixture
def toolchain(toolchains):
    return ToolchainEnvironment(PADDLE, Home.from_environment())


@pytest.fixture
def to_onnx(toolchain):
    def convert(model, output):
        with scratch_folder() as folder:
            paddle.to_onnx(model, toolchain, folder, output)

    return convert


@pytest.fixture
def program(data):
    return (data / "paddle/ocr_cls/inference.pdmodel").read_bytes()


@pytest.fixture
def weights(data):
    return (data / "paddle/ocr_cls/inference.pdiparams").read_bytes()


@pytest.fixture
def folder(tmp_path):
    def holding(files):
        (tmp_path / "net").mkdir()
        for name, content in files.items():
            (tmp_path / "net" / name).write_bytes(content)
        return tmp_path / "net"

    return holding


def test_converted_classifier_matches_the_published_onnx_and_is_reproducible(data, to_onnx, tmp_path):
    model, first, second = find_paddle(data / "paddle/ocr_cls"), tmp_path / "a.onnx", tmp_path / "b.onnx"
    to_onnx(model, first)
    to_onnx(model, second)
    x = np.random.default_rng(0).uniform(-1, 1, (4, 3, 32, 100)).astype(np.float32)
    ours, published = (
        onnxruntime.InferenceSession(path).run(None, {"x": x})[0] for path in (first, data / "onnx/ppocr_cls.onnx")
    )
    np.testing.assert_allclose(ours, published, atol=1e-5)
    assert first.read_bytes() == second.read_bytes()
    assert [spec.name for spec in edgehaul.inspect(first).outputs] == ["save_infer_model/scale_0.tmp_1"]


def test_paddle_3s_default_export_serves_what_paddle_computes(toolchain, board, tmp_path):
    output_of(toolchain, "-I", "-c", PADDLE_3_EXPORT, folder=tmp_path)
    net, saved = tmp_path / "net", np.load(tmp_path / "paddle.npz")
    assert json.loads((net / "inference.json").read_text())["base_code"]["magic"] == "pir"
    assert edgehaul.inspect(net / "inference.json").inputs[0].shape[1:] == (3, 16, 16)
    assert edgehaul.compile(net, tmp_path / "out.onnx").comparison[0].passed
    assert board.push(net).check == "passed"
    np.testing.assert_allclose(board.run("net", {"x": saved["x"]})["fetch_name_0"], saved["y"], atol=1e-5)
    program = (net / "inference.json").read_text()
    (other := tmp_path / "other").write_text(program.replace('"1.relu"', '"1.erfinv"'))
    with pytest.raises(UnsupportedModelError, match="operators that paddle2onnx cannot convert"):
        edgehaul.inspect(other, params=net / "inference.pdiparams")
    (net / "inference.pdiparams").write_bytes(b"")
    with pytest.raises(CorruptModelError, match=r"holds 0 weights, and inference\.json has 8"):
        edgehaul.inspect(net)


@pytest.mark.parametrize("names", [("a.1.pdmodel", "a.1.pdiparams"), ("model", "params"), ("__model__", "__params__")])
def test_usual_names_are_found_from_the_folder_or_the_program(folder, program, weights, names):
    net = folder({names[0]: program, names[1]: weights, "config.json": b"{}"})
    assert find_paddle(net) == find_paddle(net / names[0]) == PaddleModel(net / names[0], net / names[1])


def test_parameters_under_another_name_must_be_named(folder, program, weights):
    net = folder({"graph": program, "values": weights})
    with pytest.raises(NotFoundError, match="--params"):
        find_paddle(net)
    assert find_paddle(net, net / "values") == PaddleModel(net / "graph", net / "values")
    with pytest.raises(NotFoundError, match="does not exist"):
        find_paddle(net, net / "absent")


def test_other_files_are_left_alone(old):
    disguised = old.rename(old.with_name("model"))
    assert find_paddle(disguised) is None
    assert find_paddle(old) is None
    with pytest.raises(UsageError, match="is not one"):
        find_paddle(disguised, disguised)
    with pytest.raises(UsageError, match="only parameters"):
        find_paddle(old.with_suffix(".pdiparams"))


@pytest.mark.parametrize(
    ("files", "error", "message"),
    [
        ({"notes.txt": b"text"}, NotFoundError, "no ONNX or Paddle model"),
        ({"a.pdmodel": b"", "b.pdmodel": b""}, UsageError, "a.pdmodel, b.pdmodel"),
        (
            {"a.json": b'{"base_code":{"magic":"pir","version":1}}'},
            CorruptModelError,
            "damaged or truncated Paddle program",
        ),
        ({"a.pdmodel": b""}, CorruptModelError, "not a Paddle inference program"),
    ],
)
def test_folder_without_one_usable_model_is_refused(folder, files, error, message):
    with pytest.raises(error, match=message):
        find_paddle(folder(files))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda program, weights: (program[:3000], weights), "model is truncated"),
        (lambda program, weights: (program, weights[:-8]), "params is truncated"),
        (lambda program, weights: (program, b""), "holds 0 weights"),
        (lambda program, weights: (program, b"<html>Not found</html>"), "not a Paddle parameter file"),
        # The first weight takes 440 bytes. Moved to the end, it gives each name its neighbour's tensor.
        (lambda program, weights: (program, weights[440:] + weights[:440]), r"is \[.*\] in .*params, and \["),
    ],
)
def test_damaged_files_are_refused(folder, program, weights, harm, message):
    with pytest.raises(CorruptModelError, match=message):
        find_paddle(folder(dict(zip(("model", "params"), harm(program, weights), strict=True))))


def test_unsupported_operators_are_named_and_nothing_is_written(folder, program, weights, to_onnx, tmp_path):
    net = folder({"model": program.replace(b"hard_swish", b"hard_twist"), "params": weights})
    with pytest.raises(UnsupportedModelError, match=r"cannot convert: hard_twist\."):
        to_onnx(find_paddle(net), tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_converter_that_fails_or_overruns_is_reported(folder, program, to_onnx, tmp_path, monkeypatch):
    model = PaddleModel(folder({"model": program[:3000]}) / "model", None)
    with pytest.raises(CompileError, match="Failed to load"):
        to_onnx(model, tmp_path / "out.onnx")
    monkeypatch.setattr(paddle, "TIMEOUT_S", 0)
    with pytest.raises(TimedOutError):
        to_onnx(model, tmp_path / "out.onnx")
