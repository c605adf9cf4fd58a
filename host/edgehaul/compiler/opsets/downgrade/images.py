"""Downward adapters for pooling, resizing and sampling."""

from __future__ import annotations

import numpy as np

from edgehaul.compiler.opsets.adapter import AdapterContext, Adapters, require

DOWN = Adapters()


@DOWN.at(22, "AveragePool", "MaxPool")
def _last_window(step: AdapterContext) -> None:
    """From 22 on, ceil_mode leaves out a window that starts in the padding. ONNX Runtime does so in any opset."""
    dims = step.values.dims(step.input(0))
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


@DOWN.at(19, "Resize")
def _resize_mode(step: AdapterContext) -> None:
    mode = step.attribute("coordinate_transformation_mode")
    require(mode != "half_pixel_symmetric", f"before opset 19, it has no {mode}")


@DOWN.at(18, "Resize")
def _resize_axes(step: AdapterContext) -> None:
    if not (axes := step.attribute("axes")):
        return
    require(step.attribute("coordinate_transformation_mode") != "tf_crop_and_resize", "it crops only some axes")
    if step.input(3):
        rank = len(step.dims())
        order = step.spread(np.arange(len(axes)) + rank, axes, np.arange(rank))
        both = step.add("Concat", step.add("Shape", step.input(0)), step.input(3), axis=0)
        step.set_input(3, step.add("Gather", both, step.tensor(order)))
    else:
        step.set_input(2, step.tensor(step.spread(step.constant(2), axes, 1), np.float32))
    step.drop("axes")


@DOWN.at(13, "Resize")
def _resize_inputs(step: AdapterContext) -> None:
    for index in (1, 2):
        if not step.input(index):
            step.set_input(index, step.tensor([], np.float32))


@DOWN.at(11, "Resize")
def _resize_coordinates(step: AdapterContext) -> None:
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
def _upsample(step: AdapterContext) -> None:
    require((step.constant(1) >= 1).all(), "before opset 10, an image can only be enlarged")
    step.replace("Upsample", *step.node.input, mode=step.attribute("mode"))


@DOWN.at(16, "RoiAlign")
def _roi_align(step: AdapterContext) -> None:
    mode = step.attribute("coordinate_transformation_mode")
    require(mode == "output_half_pixel", f"before opset 16, it has no {mode} coordinates")
    step.drop("coordinate_transformation_mode")


@DOWN.at(20, "GridSample")
def _grid_sample(step: AdapterContext) -> None:
    require(len(step.dims()) == 4, "before opset 20, it samples only images")
    mode = step.attribute("mode")
    step.set("mode", {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))
