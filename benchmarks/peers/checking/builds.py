"""Sound builds of a model that other tools make, and whether a build keeps the model's decisions."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

import edgehaul
from peers.checking.catching import CHECKED, Run, load
from peers.checking.models import RealModel

KEPT_DECISIONS, KEPT_COSINE = 0.95, 0.999


class UnsoundError(Exception):
    """Another tool made a build that is wrong."""


def float16(model: RealModel, path: Path) -> Path:
    """By ONNX Runtime's converter, with float32 inputs and outputs."""
    converted = convert_float_to_float16(
        onnx.load(model.path),
        6e-8,
        65504.0,
        keep_io_types=True,
        op_block_list=["Resize", "Range", "BatchNormalization"],
    )
    onnx.save(converted, path)
    return path


def with_rounded_results(path: Path) -> Run:
    """Runs a float16 model so that each result is rounded, as on an NPU. A CPU does that only for outputs."""
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    names = [value.name for value in model.graph.output]
    inner = [value for value in model.graph.value_info if value.type.tensor_type.elem_type == TensorProto.FLOAT16]
    made = {name for node in model.graph.node for name in node.output} - set(names)
    model.graph.output.extend({value.name: value for value in inner if value.name in made}.values())
    run = load(model.SerializeToString())
    return lambda sample: {name: array for name, array in run(sample).items() if name in names}


def int8(model: RealModel, path: Path, method: str) -> Path:
    """By ONNX Runtime's quantizer, at an opset that has a scale for each channel."""
    logging.getLogger().setLevel(logging.ERROR)
    edgehaul.compile(model.path, path, edgehaul.CompileOptions(opset=17, train_model=True), inputs=model.samples[:1])
    if method == "dynamic":
        quantization.quantize_dynamic(path, path, per_channel=True, op_types_to_quantize=["MatMul", "LSTM"])
        return path
    samples = iter(model.samples)
    reader = type("Reader", (quantization.CalibrationDataReader,), {"get_next": lambda _: next(samples, None)})
    quantization.quantize_static(path, path, reader(), per_channel=True, op_types_to_quantize=["Conv", "Gemm"])
    return path


def require_decisions(model: RealModel, path: Path) -> None:
    if not keeps_decisions(model, path):
        raise UnsoundError("it does not keep the model's decisions")


def keeps_decisions(model: RealModel, path: Path) -> bool:
    """On the checked samples: 95% of the decisions that are not background; or with none, a cosine of 0.999."""
    theirs, ours = (
        [list(run(sample).values()) for sample in model.samples[:CHECKED]] for run in map(load, (model.path, path))
    )
    if model.decide is None:
        pairs = [
            (a.ravel(), b.ravel())
            for one, other in zip(theirs, ours, strict=True)
            for a, b in zip(one, other, strict=True)
        ]
        return all(a @ b >= KEPT_COSINE * np.linalg.norm(a) * np.linalg.norm(b) for a, b in pairs)
    right, given = (np.concatenate([model.decide(outputs).ravel() for outputs in side]) for side in (theirs, ours))
    return np.count_nonzero(right != given) <= (1 - KEPT_DECISIONS) * np.count_nonzero(right | given)
