"""The header parsers under fuzzing. An input is a whole model file."""

import json
from contextlib import suppress
from dataclasses import asdict

import numpy as np
import onnx

from edgehaul.check.picture_range import RANGE_KEY, read_picture_range
from edgehaul.doctor.test_models import BY_FORMAT
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.formats import external_paths, read_header
from edgehaul_core.formats.ncnn_model import FreeSizes
from edgehaul_core.formats.rknn_model import BuildNotes
from edgehaul_core.formats.weights import read_weights
from edgehaul_core.tensors import TensorSpec
from support import models
from support.ncnn_files import ncnn_relu
from support.om_files import om_bytes
from support.rockchip.files import rknn_bytes


def read(format, content, folder):
    (path := folder / "model").write_bytes(content)
    with suppress(EdgehaulError):
        for weight in read_weights(path, format):
            assert weight.location or 0 <= weight.offset <= weight.offset + weight.size_bytes <= len(content)
    header = read_header(path)
    json.dumps(asdict(header), ensure_ascii=False, allow_nan=False).encode()
    if header.format == "onnx":
        external_paths(path, header)
    read_picture_range(path, header)


def _sources(folder):
    yield models.scaling(folder / "scaling.onnx", 2)
    yield models.counting(folder / "counting.onnx")
    graph = "g (float[n, ?] x) => (seq(float[]) y, float[] a) { a = Mul(x, w)  y = SequenceConstruct(a) }"
    yield models.save(folder / "sequence.onnx", graph, w=np.ones((20, 2), np.float32))


def onnx_seeds(folder):
    model = models.parse("g (float[2] x, float[2] w) => (float[2] y) { y = local.F(x, w) }", w=np.ones(2, np.float32))
    function = '<domain: "local", opset_import: ["": 17]> F (a, b) => (c) { c = Add(a, b) }'
    model.functions.append(onnx.parser.parse_function(function))
    model.metadata_props.add(key=RANGE_KEY, value='{"input": "x", "low": 0, "high": 1}')
    values, indices = (onnx.numpy_helper.from_array(np.ones(1, kind), "s") for kind in (np.float32, np.int64))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    onnx.save(model, external := folder / "external.onnx", save_as_external_data=True, location="w", size_threshold=0)
    return [path.read_bytes() for path in (*_sources(folder), external)]


def ncnn_seeds(folder):
    free = {"shape": ("n", 1, None, "w"), "free_sizes": FreeSizes(32, 16), "nodes": {"relu": "Relu#0"}}
    return [ncnn_relu(assumed_range='{"input": "x", "low": 0, "high": 1}'), ncnn_relu(**free), BY_FORMAT["ncnn"]()[0]]


def om_seeds(folder):
    geared = {"inputs": [TensorSpec("image", "uint8", (None, 4, 4, 3))], "static_aipp": True, "gears": [(1,), (2,)]}
    return [
        om_bytes(**geared),
        om_bytes(**geared, compressed=False),
        om_bytes(generation="B", model_count=3, external_weights=True),
        om_bytes(hiai=True),
    ]


def ort_seeds(folder):
    from edgehaul.compiler.formats.ort import write_ort

    for source in _sources(folder):
        write_ort(source, flat := source.with_suffix(".ort"))
        yield flat.read_bytes()


def rknn_seeds(folder):
    notes = BuildNotes(True, 0.999, {"x": "float16"}, "x").to_text()
    return [
        rknn_bytes(int8=True, custom=notes, stated={"mean": [1.5], "std": [2], "layout": "nhwc"}),
        rknn_bytes(outputs=[TensorSpec("mask", "bool", ()), TensorSpec("k", "int64", (2, 1))], dynamic=True),
        rknn_bytes(int8=True, version=0x1004),
    ]


def tflite_seeds(folder):
    from support.tflite_files import (
        schema,
        tensor,
        write_accumulator,
        write_relu,
        write_ssd,
        write_tflite,
        write_two_signatures,
    )

    def add_weight(model):
        model.buffers.append(buffer := schema.BufferT())
        buffer.data, model.subgraphs[0].tensors[1].buffer = [1, 2, 3, 4], 1

    for write in (write_relu, write_ssd, write_accumulator, write_two_signatures):
        yield write(folder / "seed").read_bytes()
    inputs = [tensor("x", (-1, 4), "INT8", [0.5], [3]), tensor("w", (2, 2), "INT8", [0.5, 2.0], [0, 0])]
    yield write_tflite(folder / "custom", "Mine", inputs, [tensor("")], change=add_weight).read_bytes()
