import numpy as np
import onnx
import pytest

import edgehaul
from edgehaul.compiler.formats.onnx_folder import default_name, model_file
from edgehaul_core.errors import NotFoundError, UsageError
from support import models
from support.board import deploy, deploy_json

WEIGHTS = np.random.default_rng(0).normal(size=(4, 256)).astype(np.float32)


def with_external_data(path):
    path.parent.mkdir(parents=True)
    model = models.parse("g (float[1, 4] x) => (float[1, 256] y) { y = MatMul(x, w) }", w=WEIGHTS)
    onnx.save(model, path, save_as_external_data=True, location="model.onnx_data")


@pytest.fixture
def snapshot(tmp_path):
    """A repository in a hub cache, whose files are links to blobs."""
    repository = tmp_path / "models--org--net-v1.5"
    folder = repository / "snapshots" / "0a1b2c"
    with_external_data(folder / "onnx" / "model.onnx")
    (repository / "blobs").mkdir()
    for number, file in enumerate(sorted((folder / "onnx").iterdir())):
        file.rename(repository / "blobs" / f"f{number}")
        file.symlink_to(f"../../../blobs/f{number}")
    return folder


def test_a_snapshot_is_inspected_compiled_and_converted(snapshot, tmp_path):
    assert edgehaul.inspect(snapshot).external_files == ("model.onnx_data",)
    assert edgehaul.compile(snapshot, tmp_path / "compiled.onnx").comparison[0].passed
    converted = edgehaul.convert(snapshot, tmp_path / "converted.onnx", 13)
    assert (converted.opset_after, converted.comparison[0].passed) == (13, True)


@pytest.mark.parametrize("flags", [(), ("--no-compile",)])
def test_a_snapshot_serves_under_the_name_of_its_repository(board, snapshot, flags):
    deploy("push", f"{snapshot}/", "--device", "board", *flags)
    assert board.model("net-v1.5").check == "passed"
    np.testing.assert_allclose(board.run("net-v1.5", {"x": models.X})["y"], models.X @ WEIGHTS, atol=1e-5)


def test_the_current_folder_names_the_model_and_a_file_keeps_its_stem(board, tmp_path, monkeypatch):
    file = models.scaling(tmp_path / "resnet18.a1_in1k" / "model.onnx", 2)
    monkeypatch.chdir(file.parent)
    board.push(".")
    board.push(file)
    assert {model.name for model in board.models()} == {"resnet18.a1_in1k", "model"}


def test_a_fleet_file_names_the_model_as_a_push_does(board, tmp_path):
    models.scaling(tmp_path / "net.v2" / "onnx" / "model.onnx", 2)
    (tmp_path / "fleet.toml").write_text('[[model]]\nfile = "net.v2"\ndevices = ["board"]\n')
    deploy_json("apply", tmp_path / "fleet.toml")
    assert board.factor("net.v2") == 2


@pytest.mark.parametrize("given", ["", "onnx", "onnx/.."])
def test_every_path_to_a_repository_gives_its_name(snapshot, given):
    assert default_name(snapshot / given) == "net-v1.5"


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        (["model.onnx", "onnx/model.onnx", "a.onnx"], "model.onnx"),
        (["a.onnx", "onnx/model.onnx", "onnx/model_fp16.onnx"], "onnx/model.onnx"),
        (["onnx/only.onnx", "onnx/._only.onnx", "config.json"], "onnx/only.onnx"),
        (["inference.pdmodel", "model.onnx"], ""),
    ],
)
def test_which_file_is_the_model(tmp_path, files, chosen):
    (tmp_path / "onnx").mkdir()
    for name in files:
        (tmp_path / name).touch()
    assert model_file(tmp_path) == tmp_path / chosen


def test_several_models_are_listed(tmp_path):
    for name in ("onnx/encoder_model.onnx", "onnx/decoder_model.onnx"):
        models.scaling(tmp_path / name, 2)
    with pytest.raises(UsageError, match=r"no model.onnx: onnx/decoder_model.onnx, onnx/encoder_model.onnx"):
        edgehaul.inspect(tmp_path)


def test_a_repository_without_onnx_files_is_refused(tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(NotFoundError, match="no ONNX or Paddle model"):
        edgehaul.inspect(tmp_path)
