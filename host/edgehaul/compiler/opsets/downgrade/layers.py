"""Downward adapters for dropout, normalization and attention."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from edgehaul.compiler.opsets.adapter import AdapterContext, Adapters, changed_meaning, require
from edgehaul.compiler.opsets.schemas import NoEquivalentError

DOWN = Adapters({("GroupNormalization", 21): changed_meaning, ("Attention", 24): changed_meaning})


@DOWN.at(12, "Dropout")
def _dropout(step: AdapterContext) -> None:
    require(not (step.input(2) and step.constant(2)), "before opset 12, it has no training mode")
    del step.node.input[1:]
    step.drop("seed")
    for mask in step.values.read.intersection(step.node.output[1:]) - {""}:
        # Before 12, the mask is undefined outside training.
        shape, true = step.add("Shape", step.input(0)), helper.make_tensor("", TensorProto.BOOL, [1], [True])
        step.define("ConstantOfShape", [shape], [mask], value=true)
    del step.node.output[1:]


@DOWN.at(29, "MeanVarianceNormalization")
def _epsilon(step: AdapterContext) -> None:
    raise NoEquivalentError("before opset 29, ONNX Runtime adds no epsilon and gives NaN for a constant input")


@DOWN.at(17, "LayerNormalization")
def _layer_normalization(step: AdapterContext) -> None:
    """The function body takes the variance as E[x²] - E[x]², which cancels when the mean is large."""
    require(not step.values.read.intersection(step.node.output[1:]), "its mean or deviation is used")
    axis, stash = step.attribute("axis"), step.attribute("stash_type")
    axes = list(range(axis, 0 if axis < 0 else len(step.dims())))
    require(stash == TensorProto.FLOAT, "it does not compute in float32")
    narrow = step.element_type() not in (TensorProto.FLOAT, TensorProto.DOUBLE)
    x = step.add("Cast", step.input(0), to=stash) if narrow else step.input(0)
    centred = step.add("Sub", x, step.add("ReduceMean", x, axes=axes))
    variance = step.add("ReduceMean", step.add("Mul", centred, centred), axes=axes)
    epsilon = step.tensor(step.attribute("epsilon"), np.float32 if narrow else step.dtype())
    y = step.add("Div", centred, step.add("Sqrt", step.add("Add", variance, epsilon)))
    if narrow:
        y = step.add("Cast", y, to=step.element_type())
    if step.input(2):
        step.replace("Add", step.add("Mul", y, step.input(1)), step.input(2))
    else:
        step.replace("Mul", y, step.input(1))
