"""Tiny models with known outputs. Each has an input `x` and an output `y`."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from edgehaul_core.formats.ncnn_graph import NcnnLayer
from edgehaul_core.formats.ncnn_model import NcnnInterface, NcnnTensor, pack_ncnn
from edgehaul_core.tensors import Array

if TYPE_CHECKING:
    from onnx import ModelProto

# Small integers, which every precision holds exactly.
INPUT = np.array([[1, -2, 3, -4]], np.float32)
_WEIGHTS = np.arange(16, dtype=np.float32).reshape(4, 4) % 5 - 2
_RELU = 19
PICTURE_SHAPE = (1, 3, 16, 16)


def convolutional(seed: int, rows: int | str = 1) -> ModelProto:
    """A small classifier, with only operators that every runtime and vendor's compiler has."""
    from onnx import TensorProto, helper, numpy_helper

    random = np.random.default_rng(seed)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (10, 256)}
    weights = {name: random.standard_normal(shape) / np.prod(shape[1:]) ** 0.5 for name, shape in shapes.items()}
    weights["b3"] = random.standard_normal(10) / 10
    # Filters that sum to zero respond to a picture's detail and not to its mean, so each sample has its own answer.
    weights["w1"] -= weights["w1"].mean(axis=(1, 2, 3), keepdims=True)
    window = {"kernel_shape": (3, 3), "pads": (1, 1, 1, 1)}
    layers: list[tuple[str, list[str], dict[str, Any]]] = [
        ("Conv", ["w1"], window),
        ("Relu", [], {}),
        ("Conv", ["w2"], {**window, "strides": (2, 2)}),
        ("MaxPool", [], {"kernel_shape": (2, 2), "strides": (2, 2)}),
        ("Flatten", [], {}),
        ("Gemm", ["w3", "b3"], {"transB": 1}),
    ]
    names = ["x", *(f"layer{number}" for number in range(1, len(layers))), "y"]
    nodes = [
        helper.make_node(op, [names[at], *constants], [names[at + 1]], f"{op}_{at}", **attributes)
        for at, (op, constants, attributes) in enumerate(layers)
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, (rows, *PICTURE_SHAPE[1:]))
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, (rows, 10))
    initializers = [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()]
    graph = helper.make_graph(nodes, "trial", [x], [y], initializers)
    return helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])


def _onnx() -> tuple[bytes, Array]:
    """The model has a matrix product, because that makes a GPU runtime load its BLAS library."""
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, INPUT.shape) for name in "xy")
    nodes = [helper.make_node("MatMul", ["x", "w"], ["product"]), helper.make_node("Relu", ["product"], ["y"])]
    graph = helper.make_graph(nodes, "trial", [x], [y], [numpy_helper.from_array(_WEIGHTS, "w")])
    model = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", 13)])
    return model.SerializeToString(), np.maximum(INPUT @ _WEIGHTS, 0)


def _ncnn() -> tuple[bytes, Array]:
    """The file is built directly, because the host may not have the converter."""
    x, y = (NcnnTensor(name, "float32", INPUT.shape, name, batch_axis=0) for name in "xy")
    settings = ("0=4", f"2={_WEIGHTS.size}", "9=1")  # The number of outputs and of weights, and a Relu.
    layers = [NcnnLayer("Input", "x", (), ("x",)), NcnnLayer("InnerProduct", "product", ("x",), ("y",), settings)]
    content = pack_ncnn(NcnnInterface("trial", "", (x,), (y,)), layers, bytes(4) + _WEIGHTS.T.tobytes())
    return content, np.maximum(INPUT @ _WEIGHTS, 0)


def _tflite() -> tuple[bytes, Array]:
    """The FlatBuffer is built directly, because the host may not have LiteRT and its schema."""
    tensors = [{0: INPUT.shape, 3: name} for name in (b"x", b"y")]  # Shape and name.
    node = {1: (0,), 2: (1,)}  # Inputs and outputs.
    graph = {0: tensors, 1: (0,), 2: (1,), 3: [node]}
    model = {0: 3, 1: [{0: _RELU}], 2: [graph], 4: [{}]}  # Version, kinds of operator, graphs and buffers.
    buffer = bytearray(b"\0\0\0\0TFL3")
    _append(buffer, model, referrer=0)
    return bytes(buffer), np.maximum(INPUT, 0)


def _append(buffer: bytearray, value: Any, referrer: int) -> None:
    """Add a FlatBuffers string (bytes), vector of integers (tuple), vector of tables (list) or table (by slot)."""
    if isinstance(value, dict):
        places = {slot: 4 + 4 * position for position, slot in enumerate(value)}
        slots = [places.get(slot, 0) for slot in range(max(value, default=-1) + 1)]
        vtable = struct.pack(f"<{len(slots) + 2}H", 4 + 2 * len(slots), 4 + 4 * len(value), *slots)
        buffer += vtable + bytes(-len(vtable) % 4)
        head, items = len(vtable) + -len(vtable) % 4, list(value.values())
    else:
        head, items = len(value), [] if isinstance(value, bytes) else value
    start = len(buffer)
    struct.pack_into("<I", buffer, referrer, start - referrer)
    buffer += struct.pack(f"<{1 + len(items)}i", head, *(item if isinstance(item, int) else 0 for item in items))
    if isinstance(value, bytes):
        buffer += value + bytes(4 - len(value) % 4)
    for position, item in enumerate(items, 1):
        if not isinstance(item, int):
            _append(buffer, item, start + 4 * position)


BY_FORMAT: dict[str, Callable[[], tuple[bytes, Array]]] = {"onnx": _onnx, "ncnn": _ncnn, "tflite": _tflite}
"""For each format, a function that returns the model's file and its expected output for `INPUT`."""
