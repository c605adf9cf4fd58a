"""Upward adapters, for the changes that the general rule would refuse or get wrong."""

from __future__ import annotations

import numpy as np

from edgehaul.compiler.opsets.adapter import AdapterContext, Adapters, changed_meaning, require

UP = Adapters({("Scan", 9): changed_meaning, ("GroupNormalization", 21): changed_meaning})


@UP.at(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(step: AdapterContext) -> None:
    """Before 13, these work on all axes from `axis` on at once."""
    axis, dims = step.attribute("axis"), step.values.dims(step.input(0))
    if axis == -1 or (dims and all(size == 1 for size in dims[axis:][1:])):
        step.set("axis", axis)
        return
    flat = step.add(step.node.op_type, step.add("Flatten", step.input(0), axis=axis), axis=1)
    step.replace("Reshape", flat, step.add("Shape", step.input(0)))


@UP.at(7, "Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less", "Gemm")
def _broadcast(step: AdapterContext) -> None:
    if step.attribute("broadcast") and (axis := step.attribute("axis")) is not None:
        rank, own = len(step.dims()), len(step.dims(1))
        if trailing := list(range(own, rank - axis % rank)):
            step.set_input(1, step.add("Unsqueeze", step.input(1), axes=trailing))
    step.drop("broadcast", "axis")


@UP.at(7, "BatchNormalization", "Dropout")
def _inference_mode(step: AdapterContext) -> None:
    require(step.attribute("is_test"), "it is in training mode")
    step.drop("is_test")


@UP.at(7, "PRelu")
def _slope_per_channel(step: AdapterContext) -> None:
    if len(step.dims(1)) == 1 and len(step.dims()) > 2:
        step.set_input(1, step.add("Unsqueeze", step.input(1), axes=list(range(1, len(step.dims()) - 1))))


@UP.at(10, "Dropout")
@UP.at(12, "Dropout")
@UP.at(14, "BatchNormalization")
def _training_outputs(step: AdapterContext) -> None:
    require(not step.values.read.intersection(step.node.output[1:]), "its outputs for training changed, and are used")
    require(step.node.op_type == "Dropout" or not any(step.node.output[1:]), "it is in training mode")
    del step.node.output[1:]


@UP.at(10, "Upsample")
def _upsample(step: AdapterContext) -> None:
    step.replace("Resize", *step.node.input, mode=step.attribute("mode"))


@UP.at(11, "Scatter")
def _scatter(step: AdapterContext) -> None:
    step.replace("ScatterElements", *step.node.input, axis=step.attribute("axis"))


@UP.at(11, "Resize")
def _resize_coordinates(step: AdapterContext) -> None:
    """Opset 10 has asymmetric coordinates. ONNX Runtime rounds them down to enlarge, and up to shrink."""
    image, scales, roi = step.input(0), step.input(1), step.tensor([], np.float32)
    common = {"mode": step.attribute("mode"), "coordinate_transformation_mode": "asymmetric"}
    known = step.values.constant(scales)
    if common["mode"] == "nearest" and (known is None or (known < 1).any()):
        one = step.tensor(1, np.float32)
        image = step.add("Resize", image, roi, step.add("Min", scales, one), nearest_mode="ceil", **common)
        scales = step.add("Max", scales, one)
    step.replace("Resize", image, roi, scales, nearest_mode="floor", **common)


@UP.at(13, "Resize")
def _resize_inputs(step: AdapterContext) -> None:
    if step.attribute("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        # It lies half a pixel after half_pixel, and floor(x + 0.5) rounds x with ties upward.
        floors = (step.attribute("mode"), step.attribute("nearest_mode")) == ("nearest", "floor")
        require(floors, "opset 13 has no tf_half_pixel_for_nn, and only its nearest/floor form has an equivalent")
        step.set("coordinate_transformation_mode", "half_pixel")
        step.set("nearest_mode", "round_prefer_ceil")
    if step.attribute("coordinate_transformation_mode") != "tf_crop_and_resize":
        step.set_input(1, "")
    if step.input(3):
        step.set_input(2, "")


@UP.at(16, "RoiAlign")
def _roi_align(step: AdapterContext) -> None:
    step.set("coordinate_transformation_mode", "output_half_pixel")


@UP.at(18, "Split")
def _split(step: AdapterContext) -> None:
    if not step.input(1):
        step.set("num_outputs", len(step.node.output))


@UP.at(20, "GridSample")
def _grid_sample(step: AdapterContext) -> None:
    step.set("mode", step.attribute("mode").removeprefix("bi"))


@UP.at(20, "DFT")
def _dft(step: AdapterContext) -> None:
    step.set("axis", step.attribute("axis"))  # The default changes from 1 to -2.


def image_scaler(step: AdapterContext) -> None:
    """An experimental operator of the first opsets, which onnx no longer defines."""
    scaled = step.add("Mul", step.input(0), step.tensor(step.attribute("scale", 1), step.dtype()))
    step.replace("Add", scaled, step.tensor(np.reshape(step.attribute("bias", [0]), (-1, 1, 1)), step.dtype()))
