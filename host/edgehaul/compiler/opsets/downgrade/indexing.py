"""Downward adapters for operators that pick, cut, pad or reshape."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from edgehaul.compiler.opsets.adapter import AdapterContext, Adapters, require

DOWN = Adapters()

_END = np.iinfo(np.int64).max


@DOWN.at(11, "Gather")
def _gather(step: AdapterContext) -> None:
    """Before 11, an index cannot count from the end."""
    indices, axis = step.values.constant(step.input(1)), step.attribute("axis")
    if indices is not None and (indices >= 0).all():
        return
    dims = step.values.dims(step.input(0))
    if indices is not None and dims and (known := dims[axis]):
        step.set_input(1, step.tensor(indices.astype(np.int64) % known))
        return
    size = step.add("Gather", step.add("Shape", step.input(0)), step.tensor(step.from_front(axis)))
    given = step.add("Cast", step.input(1), to=TensorProto.INT64)
    negative = step.add("Less", step.add("Cast", given, to=TensorProto.FLOAT), step.tensor(0, np.float32))
    step.set_input(1, step.add("Add", given, step.add("Mul", step.add("Cast", negative, to=TensorProto.INT64), size)))


@DOWN.at(11, "OneHot")
def _one_hot(step: AdapterContext) -> None:
    require((step.constant(0) >= 0).all(), "before opset 11, its indices cannot be negative")
    if (axis := step.attribute("axis")) < -1:
        step.set("axis", step.from_front(axis, 1))


@DOWN.at(11, "Slice")
def _slice_axes(step: AdapterContext) -> None:
    if step.input(3) and ((axes := step.constant(3)) < 0).any():
        step.set_input(3, step.tensor(axes % len(step.dims()), axes.dtype))


@DOWN.at(10, "Slice")
def _slice_steps(step: AdapterContext) -> None:
    require(not step.input(4) or (step.constant(4) == 1).all(), "before opset 10, it has no steps")
    step.set_input(4, "")


@DOWN.at(18, "Split")
def _split(step: AdapterContext) -> None:
    """Only `num_outputs` lets the last part be smaller."""
    parts, axis = step.attribute("num_outputs"), step.attribute("axis")
    step.drop("num_outputs")
    if not parts:
        return
    dims = step.values.dims(step.input(0))
    if dims and (size := dims[axis]) is not None:
        if size % parts:
            part = size // parts + 1
            step.set_input(1, step.tensor([part] * (parts - 1) + [size - part * (parts - 1)]))
        return
    total = step.add("Gather", step.add("Shape", step.input(0)), step.tensor([axis]))
    each = step.add("Div", step.add("Add", total, step.tensor(parts - 1)), step.tensor(parts))
    last = step.add("Sub", total, step.add("Mul", each, step.tensor(parts - 1)))
    step.set_input(1, step.add("Concat", *[each] * (parts - 1), last, axis=0))


@DOWN.at(15, "Shape")
def _shape(step: AdapterContext) -> None:
    start, end = step.attribute("start"), step.attribute("end", _END)
    if (start, end) != (0, _END):
        step.replace("Slice", step.add("Shape", step.input(0)), step.tensor([start]), step.tensor([end]))


@DOWN.at(14, "Reshape")
def _reshape(step: AdapterContext) -> None:
    """Before 14, a size of 0 copies the input's size on that axis, so the input must be empty on the same axes."""
    allows_zero = step.attribute("allowzero")
    step.drop("allowzero")
    if not allows_zero:
        return
    dims, sizes = step.values.dims(step.input(0)), step.values.constant(step.input(1))
    if (dims is not None and all(dims)) or (sizes is not None and sizes.all()):
        return
    zeros_and_ones = step.add("Cast", step.add("Cast", step.input(1), to=TensorProto.BOOL), to=TensorProto.INT64)
    step.set_input(0, step.add("Expand", step.add("Reshape", step.input(0), step.tensor([-1])), zeros_and_ones))


@DOWN.at(19, "Pad")
def _pad_mode(step: AdapterContext) -> None:
    require(step.attribute("mode") != "wrap", "before opset 19, it has no mode wrap")


@DOWN.at(18, "Pad")
def _pad_axes(step: AdapterContext) -> None:
    if step.input(3):
        sides = [step.spread(side, step.constant(3), 0) for side in step.constant(1).reshape(2, -1)]
        step.set_input(1, step.tensor(np.concatenate(sides)))
        step.set_input(3, "")


@DOWN.at(18, "ScatterElements", "ScatterND")
def _scatter(step: AdapterContext) -> None:
    require(step.attribute("reduction") not in ("max", "min"), "before opset 18, it cannot reduce by max or min")


@DOWN.at(14, "Trilu")
def _triangle(step: AdapterContext) -> None:
    require(step.element_type() != TensorProto.STRING, "it holds strings")
    shape, zero, one = step.add("Shape", step.input(0)), step.tensor(0), step.tensor(1)
    rows, columns = (step.add("Range", zero, step.add("Gather", shape, step.tensor(axis)), one) for axis in (-2, -1))
    diagonal = step.add("Sub", columns, step.add("Unsqueeze", rows, step.tensor([1])))
    outside = step.add("Less" if step.attribute("upper") else "Greater", diagonal, step.input(1) or zero)
    if step.element_type() == TensorProto.BOOL:
        step.replace("And", step.add("Not", outside), step.input(0))
    else:
        step.replace("Where", outside, step.tensor(0, step.dtype()), step.input(0))
