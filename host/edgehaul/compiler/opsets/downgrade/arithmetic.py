"""Downward adapters for constants, element types and arithmetic."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from edgehaul.compiler.graph.constants import constant_tensor
from edgehaul.compiler.opsets.adapter import AdapterContext, Adapters, require

DOWN = Adapters()


def _is_float(step: AdapterContext) -> bool:
    return step.dtype().kind not in "iub"


@DOWN.at(12, "Constant")
def _constant(step: AdapterContext) -> None:
    if (tensor := constant_tensor(step.node)) is not None:
        step.replace("Constant", value=tensor)


@DOWN.at(19, "Cast")
def _cast(step: AdapterContext) -> None:
    step.drop("saturate")  # It concerns only float8, which the older Cast refuses by type.


@DOWN.at(12, "Pow")
def _power(step: AdapterContext) -> None:
    if _is_float(step) and step.element_type(1) != step.element_type():
        step.set_input(1, step.add("Cast", step.input(1), to=step.element_type()))


@DOWN.at(12, "Max", "Min")
def _integer_extreme(step: AdapterContext) -> None:
    if step.values.type(step.input(0)) is None or _is_float(step):
        return
    best = step.input(0)
    for other in step.node.input[1:]:
        better = step.add("Greater" if step.node.op_type == "Max" else "Less", other, best)
        best = step.add("Where", better, other, best)
    step.replace("Identity", best)


@DOWN.at(8, "Max", "Min", "Sum", "Mean")
def _no_broadcast(step: AdapterContext) -> None:
    shapes = {tuple(step.dims(index)) for index in range(len(step.node.input))}
    require(len(shapes) == 1 and None not in shapes.pop(), "before opset 8, its inputs must have one fixed shape")


@DOWN.at(28, "Mod")
def _modulo(step: AdapterContext) -> None:
    require(step.attribute("fmod") or not _is_float(step), "before opset 28, floats need fmod=1")


@DOWN.at(29, "Gemm")
def _gemm_rank(step: AdapterContext) -> None:
    require(len(step.dims()) == 2, "before opset 29, its first input must be a matrix")


@DOWN.at(11, "Gemm")
def _gemm_bias(step: AdapterContext) -> None:
    if not step.input(2):
        step.set_input(2, step.tensor([0], step.dtype()))


@DOWN.at(21, "QuantizeLinear")
def _quantized_type(step: AdapterContext) -> None:
    kind = step.attribute("output_dtype")
    if kind == TensorProto.INT8 and not step.input(2):
        step.set_input(2, step.tensor(np.zeros(step.constant(1).shape), np.int8))
    step.drop("output_dtype")


@DOWN.at(13, "QuantizeLinear", "DequantizeLinear")
def _per_tensor(step: AdapterContext) -> None:
    require(step.dims(1) in ([], [1]), "it has a scale per channel, and before opset 13 there is one per tensor")
    step.drop("axis")
