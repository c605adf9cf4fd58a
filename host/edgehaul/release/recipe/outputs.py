"""Finds which of a model's outputs hold its predictions, and how a detector lays out its boxes."""

from __future__ import annotations

from collections.abc import Sequence

from edgehaul_core.errors import UsageError
from edgehaul_core.tensors import NUMERIC_DTYPES, Dimension, TensorSpec, array_spec

_MAX_FINISHED_ROWS = 1000
"""Rows of 6 numbers are finished detections, or the many more candidates of a YOLOv5 with one class."""
_MIN_ROWS_PER_COLUMN = 2
"""A YOLO's table has many more candidates than numbers for each."""


def holds_classes(spec: TensorSpec) -> bool:
    """Whether it can be one score for each class, for each row of a batch."""
    holds_indices = spec.dtype in ("int32", "int64", "bool")
    return array_spec(spec).dtype in NUMERIC_DTYPES and not holds_indices and len(_long_axes(spec)) <= 1


def class_count(spec: TensorSpec) -> int | None:
    return next((size for size in _long_axes(spec) if isinstance(size, int)), None)


def _long_axes(spec: TensorSpec) -> list[Dimension]:
    sizes = spec.shape[1:] if spec.shape and len(spec.shape) > 1 else spec.shape or ()
    return [size for size in sizes if size != 1]


def classifier_output(outputs: Sequence[TensorSpec], label_count: int) -> str:
    found = [spec for spec in outputs if holds_classes(spec)]
    for test in (
        lambda spec: label_count in (spec.shape or ()),
        lambda spec: spec.dtype.startswith("float"),
        lambda spec: any(word in spec.name.lower() for word in ("logit", "prob", "score", "softmax")),
    ):
        found = list(filter(test, found)) or found
    if len(found) != 1:
        raise UsageError(f"no single output holds one score for each class; the model gives {_listed(outputs)}")
    return found[0].name


def detector_outputs(
    outputs: Sequence[TensorSpec], layout: str | None, label_count: int, listed: Sequence[str]
) -> tuple[str, tuple[str, ...]]:
    """Return the layout, and its outputs in order. `listed` are the outputs of TFLite's SSD post-processing, if any."""
    if len(listed) >= 3 and layout in (None, "ssd"):
        return "ssd", tuple(listed[:3])
    grids = [spec for spec in outputs if spec.shape and len(spec.shape) == 4]
    if len(outputs) == len(grids) == 1:
        # Other models end in a grid too, so the shape counts only together with the labels.
        fits_labels = label_count and label_count + 5 in (grids[0].shape or ())[1::2]
        if layout == "fastestdet" or (layout is None and fits_labels):
            return "fastestdet", (grids[0].name,)
    tables = [spec for spec in outputs if spec.shape is None or len(spec.shape) in (2, 3)]
    if layout == "detr" and {"pred_boxes", "logits"} <= {spec.name for spec in outputs}:
        return "detr", ("pred_boxes", "logits")
    if len(tables) == 2 and layout in (None, "xyxy", "detr"):
        corners = [spec for spec in tables if 4 in (spec.shape or (4,))[-2:]]
        corners = [spec for spec in corners if "box" in spec.name.lower()] or corners
        if len(corners) == 1:
            return layout or "xyxy", (corners[0].name, next(spec.name for spec in tables if spec is not corners[0]))
    if (
        len(tables) == 1
        and layout not in ("xyxy", "ssd", "fastestdet", "detr")
        and (layout := layout or _yolo_layout(tables[0], label_count))
    ):
        return layout, (tables[0].name,)
    raise UsageError(
        f"the outputs do not say where the {'boxes' if layout is None else f'{layout} boxes'} are: {_listed(outputs)}",
        hint="Give --labels, and --boxes: yolov5, yolov8 or end2end for one table, fastestdet for one grid, "
        "xyxy for corners beside scores, or detr for centres beside logits.",
    )


def detector_class_count(layout: str, spec: TensorSpec) -> int | None:
    """Known for a YOLO whose table, `spec`, shows it by its shape."""
    shown = _yolo_by_shape(spec)
    return shown[1] if shown and shown[0] == layout else None


def _table_sizes(spec: TensorSpec) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in (spec.shape or (None, None))[-2:]]


def _yolo_by_shape(spec: TensorSpec) -> tuple[str, int] | None:
    """The layout and the number of classes, if one axis is clearly that of the candidates."""
    first, last = _table_sizes(spec)
    if first and (last is None or last >= _MIN_ROWS_PER_COLUMN * first):
        return "yolov8", first - 4
    if last and (first is None or first >= _MIN_ROWS_PER_COLUMN * last):
        return "yolov5", last - 5
    return None


def _yolo_layout(spec: TensorSpec, label_count: int) -> str | None:
    """None if the shape leaves it open. Raises UsageError if it contradicts the labels."""
    first, last = _table_sizes(spec)
    if last == 6 and (first or 0) <= _MAX_FINISHED_ROWS:
        return "end2end" if label_count > 2 else None
    if (shown := _yolo_by_shape(spec)) is None:
        return "yolov8" if label_count + 4 == first else "yolov5" if label_count + 5 == last else None
    layout, classes = shown
    if label_count not in (0, classes):
        message = f"there are {label_count} labels, and {spec} has {classes} classes as {layout} boxes"
        raise UsageError(message, hint="Give one label for each class, or the layout with --boxes.")
    return layout


def _listed(outputs: Sequence[TensorSpec]) -> str:
    return "; ".join(map(str, outputs))
