"""A torch.export archive, through the real PyTorch."""

import shutil
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import edgehaul
from edgehaul.compiler.formats import pt2
from edgehaul_core.errors import (
    CompileError,
    CorruptModelError,
    InvalidInputError,
    TimedOutError,
    UnsupportedModelError,
)
from support import models
from support.board import deploy
from support.registry import Registry
from support.toolchains import torch_archives

# The first of these tests to run installs PyTorch.
pytestmark = [pytest.mark.timeout(900), pytest.mark.usefixtures("toolchains")]


@pytest.fixture(scope="module")
def archives():
    return torch_archives()


def rewritten(source, path, change):
    """A sound zip file, with `change(name, content)` as each member's content. None leaves a member out."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    return path


def test_an_archive_is_taken_wherever_a_model_file_is(archives, board, home, tmp_path):
    net, saved = archives / "net.pt2", np.load(archives / "net.npz")
    np.savez(samples := tmp_path / "x.npz", input=saved["input"])
    pushed = board.push(net)
    assert (pushed.model, pushed.check) == ("net", "passed")
    np.testing.assert_allclose(board.run("net", {"input": saved["input"]})["output"], saved["output"], atol=1e-5)
    assert [spec.name for spec in board.inspect(net).outputs] == ["output"]
    assert edgehaul.convert(net, tmp_path / "old.onnx", 13).comparison[0].passed
    (fleet := tmp_path / "fleet.toml").write_text(f'[[model]]\nfile = "{net}"\ndevices = ["board"]')
    deploy("apply", fleet)
    assert board.model().version == 1
    deploy("profile", net, "-d", "board", "--runs", 30, "--warm-up", 0, "--input-shape", "input=2,3,16,16")
    deploy("compare", net, "-d", "board", "--layers")
    limits = ("--max-candidates", 1, "--time-limit", 0.001)
    deploy("tune", net, "-d", "board", "--inputs", samples, "-o", tmp_path / "tuned.onnx", *limits)
    with Registry(tmp_path / "registry") as registry:
        deploy("publish", net, registry.address())

    # The conversion is cached by content, so another file with these bytes needs no PyTorch.
    (home / "toolchains").unlink()
    assert edgehaul.inspect(shutil.copyfile(net, tmp_path / "other [1].bin")).inputs[0].shape[1:] == (3, 16, 16)
    assert not (home / "toolchains").exists()


def test_a_wrong_export_is_refused(archives, board, old, tmp_path, monkeypatch):
    export = pt2.TorchArchive.to_onnx

    def with_a_wrong_weight(self, files):
        export(self, files)
        model = onnx.load(files[0])
        weight = max(model.graph.initializer, key=onnx.TensorProto.ByteSize)
        weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight).transpose(0, 1, 3, 2), weight.name))
        onnx.save(model, files[0])
        onnx.save(model, tmp_path / "wrong.onnx")

    monkeypatch.setattr(pt2.TorchArchive, "to_onnx", with_a_wrong_weight)
    board.push(old)
    with pytest.raises(CompileError, match=r"the ONNX export of net\.pt2 does not compute what the original does"):
        board.push(archives / "net.pt2", compile=False)
    with pytest.raises(CompileError, match="the ONNX export"):
        edgehaul.compile(archives / "net.pt2", tmp_path / "out.onnx")
    assert board.factor() == 2 and not (tmp_path / "out.onnx").exists()
    # Compared only with itself, that same export passes.
    assert board.push(tmp_path / "wrong.onnx").check == "passed"


def test_nested_inputs_and_outputs_with_limited_sizes(archives, board, tmp_path):
    assert board.push(archives / "several.pt2").check == "passed"
    shapes = {"x": (5, 4), "pair_0": (2,), "pair_1": (41,), "mask": (5, 3)}
    inputs = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    outputs = board.run("several", inputs)
    assert {name: array.shape for name, array in outputs.items()} == {
        "linear": (5, 3),
        "x_out": (5, 4),
        "rest_0": (5,),
        "rest_2": (41,),
    }
    models.assert_close(outputs["rest_2"], 3 * inputs["pair_1"])
    with pytest.raises(InvalidInputError, match=r"PyTorch refuses the inputs for several\.pt2: .*41"):
        edgehaul.compile(
            archives / "several.pt2", tmp_path / "out.onnx", inputs=[{**inputs, "pair_1": np.ones(42, np.float32)}]
        )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("training.pt2", r"changes its buffers as it runs \(.*running_mean.*model\.eval\(\)"),
        ("unexportable.pt2", r"cannot export unexportable\.pt2 to ONNX: .*zeta"),
        ("checkpoint.pt", r"a PyTorch checkpoint.*torch\.export\.save"),
    ],
)
def test_what_cannot_become_onnx_is_refused_with_the_cause(archives, name, message):
    with pytest.raises(UnsupportedModelError, match=message):
        edgehaul.inspect(archives / name)


def test_an_archive_of_a_later_pytorch_is_refused_with_the_version_to_use(archives, tmp_path):
    def later(name, content):
        return content.replace(b'"major": 8', b'"major": 99') if name.endswith("model.json") else content

    with pytest.raises(UnsupportedModelError, match=r"cannot load net\.pt2: .*99.*torch==2"):
        edgehaul.inspect(rewritten(archives / "net.pt2", tmp_path / "net.pt2", later))


def test_damaged_and_foreign_files_are_refused_without_pytorch(archives, home, tmp_path, old):
    (home / "toolchains").unlink()
    content, path = (archives / "net.pt2").read_bytes(), tmp_path / "net.pt2"
    with zipfile.ZipFile(archives / "net.pt2") as archive:
        offset = content.index(archive.read("net/data/weights/weight_0"))
    for damaged, message in [
        (content[: len(content) // 2], "damaged torch.export archive: its list of members"),
        (content[:offset] + b"flip" + content[offset + 4 :], "weight_0 does not match its checksum"),
        (b"<html>Sign in</html>", "a saved web page"),
    ]:
        path.write_bytes(damaged)
        with pytest.raises(CorruptModelError, match=message):
            edgehaul.inspect(path)
    with pytest.raises(UnsupportedModelError, match="holds no exported program"):
        edgehaul.inspect(rewritten(archives / "net.pt2", path, lambda name, data: None if "/models/" in name else data))
    with pytest.raises(UnsupportedModelError, match="`deploy compile`"):
        edgehaul.connect("local").push(old, source=archives / "net.pt2")
    assert not (home / "toolchains").exists()


def test_pytorch_has_a_deadline(archives, monkeypatch):
    monkeypatch.setattr(pt2, "TIMEOUT_S", 0)
    with pytest.raises(TimedOutError, match=r"did not export net\.pt2"):
        edgehaul.inspect(archives / "net.pt2")


def test_dropout_in_training_mode_is_named_with_the_fix(archives, board):
    pushed = board.push(archives / "dropout.pt2")
    assert pushed.check == "skipped"
    assert "dropout.pt2 draws random numbers (Dropout in training mode); export it in eval()" in pushed.check_reason
