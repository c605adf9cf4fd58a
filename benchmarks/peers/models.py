"""The models that the transfer parts send, each made once into the cache."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from peers.rounds import cache_folder

_EXPORTER = ("torch==2.13.0", "transformers>=5,<6", "onnx")
_TIMEOUT_S = 1800
WIDTH = 1500
"""A layer of a generated model takes 9 MB."""


def published(name: str) -> Path:
    """minilm, distilbert-base or distilbert-sst2."""
    path = cache_folder("models") / f"{name}.onnx"
    if not path.exists():
        command = [exporter_python(), "-P", Path(__file__).with_name("exporting.py"), path]
        subprocess.run(command, env={**os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}, check=True, timeout=_TIMEOUT_S)
    return path


def minilm_with_one_layer_changed() -> Path:
    """Noise is added to its last feed-forward matrix, of 2.36 MB."""
    path = cache_folder("models") / "minilm-one-layer.onnx"
    if not path.exists():
        model = onnx.load(published("minilm"))
        *_, tensor = (tensor for tensor in model.graph.initializer if list(tensor.dims) == [1536, 384])
        weights = numpy_helper.to_array(tensor)
        noise = np.random.default_rng(0).standard_normal(weights.shape, np.float32)
        tensor.raw_data = (weights + noise * weights.std() / 10).tobytes()
        _save(model, path)
    return path


def generated(layers: int) -> Path:
    """A chain of matrix products, with normally distributed weights in a data file. No two sizes share any."""
    path = cache_folder(f"models/chain-{layers}") / "chain.onnx"
    if path.exists():
        return path
    random, weights = np.random.default_rng(layers), []
    with path.with_name("weights").open("wb") as file:
        for number in range(layers):
            matrix = random.standard_normal((WIDTH, WIDTH), np.float32) * np.float32(WIDTH**-0.5)
            tensor = TensorProto(name=f"w{number}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in (("location", "weights"), ("offset", file.tell()), ("length", matrix.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            weights.append(tensor)
            file.write(matrix.data)
    values = ["x", *(f"h{number}" for number in range(1, layers)), "y"]
    nodes = [helper.make_node("MatMul", [values[n], f"w{n}"], [values[n + 1]]) for n in range(layers)]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH]) for name in "xy")
    graph = helper.make_graph(nodes, "chain", [x], [y], weights)
    _save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def weights_of(chain: Path) -> np.ndarray:
    """The matrices of a generated model, in order."""
    return np.memmap(chain.with_name("weights"), np.float32, "r").reshape(-1, WIDTH, WIDTH)


def _save(model: onnx.ModelProto, path: Path) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(model.SerializeToString())
    draft.replace(path)


def exporter_python() -> Path:
    return python_with("exporter", _EXPORTER)


def python_with(name: str, requirements: tuple[str, ...]) -> Path:
    folder = cache_folder(name)
    python = folder / "bin/python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True, timeout=_TIMEOUT_S)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True, timeout=_TIMEOUT_S)
        (folder / "ready").touch()
    return python
