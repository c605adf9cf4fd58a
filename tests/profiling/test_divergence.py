"""Finding the layer at which a device goes wrong."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from edgehaul import CompileOptions
from edgehaul.cli.commands.compare import app
from edgehaul.performance.profiling.divergence import search
from edgehaul_core.errors import CheckFailedError, UsageError
from support import models

WAVE = "g (float[1, 4] x) => (float[1, 4] y) { a = Relu(x)  same = Identity(a)  b = Sin(same)  c = Neg(b)  y = Exp(c) }"
FAULTY_SINE = """
from edgehaul_agent.backends import cpu
from edgehaul_core.formats import read_header
load = cpu.OrtSession
def faulty(path, options):
    data = path.read_bytes()
    return load(data.replace(b"Sin", b"Cos") if len(read_header(path).outputs) <= {outputs} else data, options)
cpu.OrtSession = faulty
"""


def test_a_model_that_is_wrong_only_on_the_board_is_refused_and_its_faulty_layer_found(board, old, save, monkeypatch):
    """https://github.com/rockchip-linux/rknn-toolkit2/issues/271"""
    (old.parent / "weights").mkdir()  # `onnx.save` would take it for its data file.
    monkeypatch.chdir(old.parent)
    board.push(old)
    board.inject("worker", FAULTY_SINE.format(outputs=99))
    wave = save(WAVE, "net.onnx")
    with pytest.raises(CheckFailedError) as refusal:
        board.push(wave)
    assert "deploy compare FILE --layers" in refusal.value.hint and board.factor() == 2

    done = CliRunner().invoke(app, [str(wave), "--layers", "-d", "board", "--json"])
    (found,) = json.loads(done.stdout)["devices"]
    assert (done.exit_code, found["first"]["op"], found["first"]["source_nodes"]) == (1, "Sin", ["Identity#1", "Sin#2"])
    verdicts = [(layer["comparison"]["name"], layer["comparison"]["passed"]) for layer in found["layers"]]
    assert verdicts == [("a", True), ("b", False), ("c", False), ("y", False)]

    board.inject("worker", FAULTY_SINE.format(outputs=1))
    hidden = board.compare_layers(wave)
    assert (hidden.diverged, hidden.first, hidden.hidden) == (True, None, True) and "fusions" in hidden.note


def test_a_release_is_compared_in_pieces_with_the_source_in_the_working_folder(board, tmp_path, monkeypatch):
    source = models.convolutional(tmp_path / "work" / "net.onnx")
    board.push(source, compile=CompileOptions(layout="nhwc"))
    alone = board.compare_layers("net", inputs={"x": np.ones((1, 16, 16, 3), np.float32)})
    assert not alone.diverged and "--source" in alone.warnings[0]
    with pytest.raises(UsageError, match="as it was pushed"):
        board.compare_layers("net", compile=CompileOptions(quantize="fp16"))

    monkeypatch.chdir(source.parent)
    monkeypatch.setattr(search, "PIECE_BYTES", 16**3 * 4)
    steps = []
    found = board.compare_layers("net", on_progress=steps.append)
    assert (found.diverged, found.source, found.warnings) == (False, "net.onnx", ())
    assert [layer.comparison.name for layer in found.layers] == ["b", "c", "y"]
    assert sum("comparing layers" in str(step) for step in steps) == 2
