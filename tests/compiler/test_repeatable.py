"""A device is sent only what it lacks, which is of use only if equal models compile to equal bytes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper

import edgehaul
from support.toolchains import share


def test_another_process_on_another_host_makes_the_same_release(data, tmp_path):
    def releases(name, seed, cores):
        folder = tmp_path / name
        for models in ("onnx", "paddle"):
            shutil.copytree(data / models, folder / models, copy_function=shutil.copyfile)
        share(folder / "home")
        settings = {"EDGEHAUL_HOME": folder / "home", "TMPDIR": folder, "PYTHONPATH": Path(__file__).parents[1]}
        command = [sys.executable, "-m", "support.release_digests", folder, cores]
        environment = {**os.environ, **settings, "PYTHONHASHSEED": seed}
        return json.loads(subprocess.check_output(command, cwd=folder, env=environment, timeout=120))

    first, second = releases("here", "1", cores="1"), releases("somewhere else", "2", cores="7")
    assert {"check/0.expected.npz", "lineage.json", "model/main.onnx.data"} < set(first["external data"])
    for case, files in first.items():
        assert second[case] == files, case


@pytest.mark.parametrize("quantize", [None, "fp16"])
def test_new_weights_in_one_layer_change_no_other_byte(data, tmp_path, quantize):
    def compiled(name):
        onnx.save(model, tmp_path / "net.onnx")
        edgehaul.compile(tmp_path / "net.onnx", tmp_path / name, edgehaul.CompileOptions(quantize=quantize))
        return onnx.load(tmp_path / name)

    model = onnx.load(data / "onnx/mnist_cntk.onnx")
    old = compiled("old.onnx")
    layer = max(model.graph.initializer, key=onnx.TensorProto.ByteSize)
    layer.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(layer) * 0.75, layer.name))
    new = compiled("new.onnx")
    pairs = zip(old.graph.initializer, new.graph.initializer, strict=True)
    ((before, after),) = [(before, after) for before, after in pairs if before != after]
    assert (before.name, before.dims) == (after.name, after.dims)
    before.CopyFrom(after)
    assert old == new
