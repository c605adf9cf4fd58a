import json

import numpy as np
import pytest

from support.board import deploy
from support.models import X


def run(*arguments):
    """Parses strictly: Python would otherwise accept a bare NaN."""
    text = deploy("run", "net", "--device", "board", *arguments, "--json").stdout
    return json.loads(text, parse_constant=pytest.fail)["devices"][0]


def test_every_sample_has_its_values_up_to_the_limit(board, old, tmp_path):
    board.push(old)
    (folder := tmp_path / "samples").mkdir()
    np.save(folder / "0.npy", np.array([[1.5, np.nan, np.inf, -np.inf]], np.float32))
    np.save(folder / "1.npy", X.repeat(256, 0))
    np.save(folder / "2.npy", X.repeat(257, 0))
    entry = run("--inputs", folder)
    values = [3, "NaN", "Infinity", "-Infinity"]
    assert entry["outputs"] == [{"name": "y", "dtype": "float32", "shape": [1, 4], "values": values}]
    assert [(result["file"], result["outputs"][0]["values"]) for result in entry["results"]] == [
        (str(folder / "0.npy"), values),
        (str(folder / "1.npy"), [2, 4, 6, 8] * 256),
        (str(folder / "2.npy"), None),
    ]


def test_integers_booleans_and_text_keep_their_types(board, save):
    graph = """g (float[4] x) => (int64 count, bool[4] same, string[1] text) <string[1] word = {"cat"}> {
        count = Size(x)  same = Equal(x, x)  text = Identity(word)
    }"""
    board.push(save(graph, "net.onnx"))
    (result,) = run()["results"]
    assert result["file"] is None
    assert json.dumps([each["values"] for each in result["outputs"]]) == '[[4], [true, true, true, true], ["cat"]]'
