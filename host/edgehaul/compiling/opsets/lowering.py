"""Downward adapters, for the changes that the general rule would refuse or get wrong."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from edgehaul.compiling.graphs import subgraphs
from edgehaul.compiling.opsets.schemas import NoEquivalentError
from edgehaul.compiling.opsets.scope import constant_tensor
from edgehaul.compiling.opsets.step import Adapters, Step, require

DOWN = Adapters()

_PLAIN_REDUCTIONS = ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceProd")
_COMPOSED_REDUCTIONS = ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare")
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_END = np.iinfo(np.int64).max


def _from_front(step: Step, axis: int, extra: int = 0) -> int:
    return axis if axis >= 0 else axis + len(step.dims()) + extra


def _is_float(step: Step) -> bool:
    return step.dtype().kind not in "iub"


def _spread(step: Step, values: Any, axes: Any, others: Any) -> Any:
    """`values` on `axes`, and `others` on the rest."""
    full = np.array(np.broadcast_to(others, len(step.dims())), values.dtype)
    full[axes] = values
    return full


def require_equal_branches(typed_if: NodeProto) -> None:
    """If's change in opset 11. It is no adapter, since it needs the node with inferred shapes."""
    for values in zip(*(graph.output for graph in subgraphs(typed_if)), strict=False):
        shapes = [value.type.tensor_type.shape.dim for value in values if value.type.tensor_type.HasField("shape")]
        fixed = ({dim.dim_value for dim in dims if dim.HasField("dim_value")} for dims in zip(*shapes, strict=False))
        equal = len(set(map(len, shapes))) < 2 and all(len(sizes) < 2 for sizes in fixed)
        require(equal, "before opset 11, both branches must give one shape")


@DOWN.at(13, *_SOFTMAXES)
def _softmax(step: Step) -> None:
    """Before 13, these work on all axes from `axis` on at once."""
    axis = step.attribute("axis")
    if axis == -1 or all(size == 1 for size in step.dims()[axis:][1:]):
        step.set("axis", axis)
        return
    order = list(range(len(step.dims())))
    order[axis], order[-1] = order[-1], order[axis]
    moved = step.add("Transpose", step.input(0), perm=order)
    step.replace("Transpose", step.add(step.node.op_type, moved, axis=len(order) - 1), perm=order)


@DOWN.at(11, *_SOFTMAXES, *_PLAIN_REDUCTIONS, *_COMPOSED_REDUCTIONS, "ReduceSum", "ArgMax", "ArgMin")
@DOWN.at(11, "Concat", "Split", "Squeeze", "Unsqueeze", "Flatten", "Compress")
def _negative_axes(step: Step) -> None:
    if (axis := step.attribute("axis", 0)) < 0:
        step.set("axis", _from_front(step, axis))
    if axes := step.attribute("axes"):
        extra = len(axes) if step.node.op_type == "Unsqueeze" else 0
        step.set("axes", [_from_front(step, axis, extra) for axis in axes])


@DOWN.at(18, *_PLAIN_REDUCTIONS, *_COMPOSED_REDUCTIONS)
@DOWN.at(13, "ReduceSum")
def _reduction(step: Step) -> None:
    if step.attribute("noop_with_empty_axes") and not (step.input(1) and step.constant(1).size):
        require(step.node.op_type not in _COMPOSED_REDUCTIONS, "older opsets cannot reduce over no axes")
        step.replace("Identity", step.input(0))
    step.drop("noop_with_empty_axes")


@DOWN.at(11, "Gather")
def _gather(step: Step) -> None:
    """Before 11, an index cannot count from the end."""
    indices, axis = step.scope.constant(step.input(1)), step.attribute("axis")
    if indices is not None and (indices >= 0).all():
        return
    dims = step.scope.dims(step.input(0))
    if indices is not None and dims and (known := dims[axis]):
        step.set_input(1, step.tensor(indices.astype(np.int64) % known))
        return
    size = step.add("Gather", step.add("Shape", step.input(0)), step.tensor(_from_front(step, axis)))
    given = step.add("Cast", step.input(1), to=TensorProto.INT64)
    negative = step.add("Less", step.add("Cast", given, to=TensorProto.FLOAT), step.tensor(0, np.float32))
    step.set_input(1, step.add("Add", given, step.add("Mul", step.add("Cast", negative, to=TensorProto.INT64), size)))


@DOWN.at(11, "OneHot")
def _one_hot(step: Step) -> None:
    require((step.constant(0) >= 0).all(), "before opset 11, its indices cannot be negative")
    if (axis := step.attribute("axis")) < -1:
        step.set("axis", _from_front(step, axis, 1))


@DOWN.at(11, "Slice")
def _slice_axes(step: Step) -> None:
    if step.input(3) and ((axes := step.constant(3)) < 0).any():
        step.set_input(3, step.tensor(axes % len(step.dims()), axes.dtype))


@DOWN.at(10, "Slice")
def _slice_steps(step: Step) -> None:
    require(not step.input(4) or (step.constant(4) == 1).all(), "before opset 10, it has no steps")
    step.set_input(4, "")


@DOWN.at(18, "Split")
def _split(step: Step) -> None:
    """Only `num_outputs` lets the last part be smaller."""
    parts, axis = step.attribute("num_outputs"), step.attribute("axis")
    step.drop("num_outputs")
    if not parts:
        return
    dims = step.scope.dims(step.input(0))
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
def _shape(step: Step) -> None:
    start, end = step.attribute("start"), step.attribute("end", _END)
    if (start, end) != (0, _END):
        step.replace("Slice", step.add("Shape", step.input(0)), step.tensor([start]), step.tensor([end]))


@DOWN.at(14, "Reshape")
def _reshape(step: Step) -> None:
    if step.attribute("allowzero"):
        dims = step.scope.dims(step.input(0))
        never_empty = dims is not None and all(dims)
        require(never_empty or step.constant(1).all(), "before opset 14, a size of 0 means the input's size")
    step.drop("allowzero")


@DOWN.at(12, "Constant")
def _constant(step: Step) -> None:
    if (tensor := constant_tensor(step.node)) is not None:
        step.replace("Constant", value=tensor)


@DOWN.at(19, "Cast")
def _cast(step: Step) -> None:
    step.drop("saturate")  # It concerns only float8, which the older Cast refuses by type.


@DOWN.at(12, "Pow")
def _power(step: Step) -> None:
    if _is_float(step) and step.element_type(1) != step.element_type():
        step.set_input(1, step.add("Cast", step.input(1), to=step.element_type()))


@DOWN.at(12, "Max", "Min")
def _integer_extreme(step: Step) -> None:
    if step.scope.type(step.input(0)) is None or _is_float(step):
        return
    best = step.input(0)
    for other in step.node.input[1:]:
        better = step.add("Greater" if step.node.op_type == "Max" else "Less", other, best)
        best = step.add("Where", better, other, best)
    step.replace("Identity", best)


@DOWN.at(8, "Max", "Min", "Sum", "Mean")
def _no_broadcast(step: Step) -> None:
    shapes = {tuple(step.dims(index)) for index in range(len(step.node.input))}
    require(len(shapes) == 1 and None not in shapes.pop(), "before opset 8, its inputs must have one fixed shape")


@DOWN.at(28, "Mod")
def _modulo(step: Step) -> None:
    require(step.attribute("fmod") or not _is_float(step), "before opset 28, floats need fmod=1")


@DOWN.at(29, "Gemm")
def _gemm_rank(step: Step) -> None:
    require(len(step.dims()) == 2, "before opset 29, its first input must be a matrix")


@DOWN.at(11, "Gemm")
def _gemm_bias(step: Step) -> None:
    if not step.input(2):
        step.set_input(2, step.tensor([0], step.dtype()))


@DOWN.at(12, "Dropout")
def _dropout(step: Step) -> None:
    require(not (step.input(2) and step.constant(2)), "before opset 12, it has no training mode")
    del step.node.input[1:]
    step.drop("seed")
    for mask in step.scope.read.intersection(step.node.output[1:]) - {""}:
        # Before 12, the mask is undefined outside training.
        shape, true = step.add("Shape", step.input(0)), helper.make_tensor("", TensorProto.BOOL, [1], [True])
        step.added.append(helper.make_node("ConstantOfShape", [shape], [mask], value=true))
    del step.node.output[1:]


@DOWN.at(21, "QuantizeLinear")
def _quantized_type(step: Step) -> None:
    kind = step.attribute("output_dtype")
    if kind == TensorProto.INT8 and not step.input(2):
        step.set_input(2, step.tensor(np.zeros(step.constant(1).shape), np.int8))
    step.drop("output_dtype")


@DOWN.at(13, "QuantizeLinear", "DequantizeLinear")
def _per_tensor(step: Step) -> None:
    require(step.dims(1) in ([], [1]), "it has a scale per channel, and before opset 13 there is one per tensor")
    step.drop("axis")


@DOWN.at(22, "AveragePool", "MaxPool")
def _last_window(step: Step) -> None:
    """From 22 on, ceil_mode leaves out a window that starts in the padding. ONNX Runtime does so in any opset."""
    dims = step.scope.dims(step.input(0))
    if not step.attribute("ceil_mode") or step.attribute("auto_pad") != "NOTSET" or not dims or not all(dims[2:]):
        return
    rank = len(dims) - 2
    sizes, pads = np.array(dims[2:]), np.array(step.attribute("pads", [0] * 2 * rank))
    strides, dilations = (np.array(step.attribute(name, [1] * rank)) for name in ("strides", "dilations"))
    room = sizes + pads[:rank] + pads[rank:] - (np.array(step.attribute("kernel_shape")) - 1) * dilations - 1
    partial = room % strides > 0
    left_out = (room // strides + partial) * strides >= sizes + pads[:rank]
    if left_out.any():
        require((left_out == partial).all(), "before opset 22, ceil_mode keeps a window that starts in the padding")
        step.set("ceil_mode", 0)


@DOWN.at(19, "Pad")
def _pad_mode(step: Step) -> None:
    require(step.attribute("mode") != "wrap", "before opset 19, it has no mode wrap")


@DOWN.at(18, "Pad")
def _pad_axes(step: Step) -> None:
    if step.input(3):
        sides = [_spread(step, side, step.constant(3), 0) for side in step.constant(1).reshape(2, -1)]
        step.set_input(1, step.tensor(np.concatenate(sides)))
        step.set_input(3, "")


@DOWN.at(18, "ScatterElements", "ScatterND")
def _scatter(step: Step) -> None:
    require(step.attribute("reduction") not in ("max", "min"), "before opset 18, it cannot reduce by max or min")


@DOWN.at(19, "Resize")
def _resize_mode(step: Step) -> None:
    mode = step.attribute("coordinate_transformation_mode")
    require(mode != "half_pixel_symmetric", f"before opset 19, it has no {mode}")


@DOWN.at(18, "Resize")
def _resize_axes(step: Step) -> None:
    if not (axes := step.attribute("axes")):
        return
    require(step.attribute("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops only some axes")
    if step.input(3):
        rank = len(step.dims())
        order = _spread(step, np.arange(len(axes)) + rank, axes, np.arange(rank))
        both = step.add("Concat", step.add("Shape", step.input(0)), step.input(3), axis=0)
        step.set_input(3, step.add("Gather", both, step.tensor(order)))
    else:
        step.set_input(2, step.tensor(_spread(step, step.constant(2), axes, 1), np.float32))
    step.drop("axes")


@DOWN.at(13, "Resize")
def _resize_inputs(step: Step) -> None:
    for index in (1, 2):
        if not step.input(index):
            step.set_input(index, step.tensor([], np.float32))


@DOWN.at(11, "Resize")
def _resize_coordinates(step: Step) -> None:
    """Opset 10 has asymmetric coordinates, and rounds down when it enlarges."""
    mode, coordinates = step.attribute("mode"), step.attribute("coordinate_transformation_mode")
    require(not step.input(3), "before opset 11, it takes scales and no sizes")
    same = mode == "linear" and coordinates == "asymmetric"
    if mode == "nearest" and ((scales := step.constant(2)) >= 1).all():
        rounding = step.attribute("nearest_mode")
        centred = coordinates in ("half_pixel", "pytorch_half_pixel") and rounding.startswith("round")
        same = (coordinates, rounding) == ("asymmetric", "floor") or (centred and not (scales % 1).any())
    require(same, f"before opset 11, it cannot do this {mode} resizing with {coordinates} coordinates")
    step.replace("Resize", step.input(0), step.input(2), mode=mode)


@DOWN.at(10, "Resize")
def _upsample(step: Step) -> None:
    require((step.constant(1) >= 1).all(), "before opset 10, an image can only be enlarged")
    step.replace("Upsample", *step.node.input, mode=step.attribute("mode"))


@DOWN.at(16, "RoiAlign")
def _roi_align(step: Step) -> None:
    mode = step.attribute("coordinate_transformation_mode")
    require(mode == "output_half_pixel", f"before opset 16, it has no {mode} coordinates")
    step.drop("coordinate_transformation_mode")


@DOWN.at(20, "GridSample")
def _grid_sample(step: Step) -> None:
    require(len(step.dims()) == 4, "before opset 20, it samples only images")
    mode = step.attribute("mode")
    step.set("mode", {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


@DOWN.at(20, "DFT")
def _dft(step: Step) -> None:
    step.set("axis", _from_front(step, step.constant(2).item() if step.input(2) else -2))
    step.set_input(2, "")


@DOWN.at(9, "Scan")
@DOWN.at(21, "GroupNormalization")
@DOWN.at(24, "Attention")
def changed_meaning(step: Step) -> None:
    raise NoEquivalentError("its inputs mean something else in the other opset")


@DOWN.at(29, "MeanVarianceNormalization")
def _epsilon(step: Step) -> None:
    raise NoEquivalentError("before opset 29, ONNX Runtime adds no epsilon and gives NaN for a constant input")


@DOWN.at(17, "LayerNormalization")
def _layer_normalization(step: Step) -> None:
    """The function body takes the variance as E[x²] - E[x]², which cancels when the mean is large."""
    require(not step.scope.read.intersection(step.node.output[1:]), "its mean or deviation is used")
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


@DOWN.at(14, "Trilu")
def _triangle(step: Step) -> None:
    require(step.element_type() != TensorProto.STRING, "it holds strings")
    shape, zero, one = step.add("Shape", step.input(0)), step.tensor(0), step.tensor(1)
    rows, columns = (step.add("Range", zero, step.add("Gather", shape, step.tensor(axis)), one) for axis in (-2, -1))
    diagonal = step.add("Sub", columns, step.add("Unsqueeze", rows, step.tensor([1])))
    outside = step.add("Less" if step.attribute("upper") else "Greater", diagonal, step.input(1) or zero)
    if step.element_type() == TensorProto.BOOL:
        step.replace("And", step.add("Not", outside), step.input(0))
    else:
        step.replace("Where", outside, step.tensor(0, step.dtype()), step.input(0))
