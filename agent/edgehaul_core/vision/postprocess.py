"""Turns a model's outputs into top classes, or into boxes after non-maximum suppression."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Optional

import numpy as np

from edgehaul_core.errors import UnsupportedModelError
from edgehaul_core.tensors import Array, Tensors, format_shape
from edgehaul_core.vision.recipe import CLASSIFY, Postprocessing

if TYPE_CHECKING:
    from edgehaul_core.vision.preprocess import PicturePlacement

DEFAULT_CLASSES, DEFAULT_DETECTIONS = 5, 300
MAX_CANDIDATES = 30_000
_MAX_UNIT_COORDINATE = 4
"""Boxes from 0 to 1 overshoot a little. If no coordinate passes this, they are not in pixels."""
_SLACK = 0.02
"""How far rounding in float16 or int8 may take a probability beyond 0 to 1."""
_OBJECTNESS_WEIGHT = 0.6
"""FastestDet's score is a geometric mean of the objectness, with this weight, and the class's score."""
_NO_OBJECT = ("background", "__background__", "???")


class Predicted(NamedTuple):
    """Best first. `boxes` has left, top, right and bottom, in the picture's own pixels."""

    indices: Array
    scores: Array
    labels: list[str]
    boxes: Optional[Array] = None


class Postprocessor:
    """`predict` raises UnsupportedModelError if the outputs are not what the recipe says. Threads may share it."""

    def __init__(self, recipe: Postprocessing) -> None:
        self._recipe = recipe
        self._steps = {steps.tensor: steps for steps in recipe.steps}
        self._background = [index for index, label in enumerate(recipe.labels) if label.casefold() in _NO_OBJECT]

    def predict(self, outputs: Tensors, placement: PicturePlacement, top: Optional[int]) -> Predicted:
        values = [self._real(name, outputs[name]) for name in self._recipe.outputs]
        if self._recipe.task == CLASSIFY:
            scores = self._probabilities(values[0])
            if scores.size == 1 and len(self._recipe.labels) != 1:
                scores = np.array([1 - scores[0], scores[0]])
            self._require_classes(scores.size)
            indices = np.argsort(-scores, kind="stable")[: top or DEFAULT_CLASSES]
            return Predicted(indices, scores[indices], self._labels(indices))
        try:
            boxes, scores, indices = self._detections(values, placement, top or DEFAULT_DETECTIONS)
        except (ValueError, IndexError) as error:
            shapes = ", ".join(format_shape(each.shape) for each in values)
            raise _unfit(f"outputs of the shape {shapes} are not {self._recipe.boxes} boxes") from error
        return Predicted(indices, scores, self._labels(indices), boxes)

    def _real(self, name: str, array: Array) -> Array:
        real = array.astype(np.float32, copy=False)
        return (real - steps.zero_point) * steps.scale if (steps := self._steps.get(name)) else real

    def _labels(self, indices: Array) -> list[str]:
        labels = self._recipe.labels
        return [labels[index] if labels else str(index) for index in indices.tolist()]

    def _require_classes(self, count: int) -> None:
        if self._recipe.labels and count != len(self._recipe.labels):
            raise _unfit(f"there are {len(self._recipe.labels)} labels, and the model gives {count} classes")

    def _probabilities(self, output: Array) -> Array:
        row = (output[0] if output.ndim > 1 else output).astype(np.float64)
        if row.size != max(row.shape, default=1) or not row.size:
            raise _unfit(f"an output of the shape {format_shape(output.shape)} is not one score for each class")
        row = row.reshape(-1)
        if np.isnan(row).any() or not np.isfinite(row.max()):
            raise UnsupportedModelError("the model's scores for this picture are not finite numbers")
        known = self._recipe.probabilities
        # The sum of many quantized probabilities falls short, because the small ones round to 0.
        if known or (known is None and row.min() >= 0 and row.max() <= 1 + _SLACK and row.sum() <= 1 + 5 * _SLACK):
            return np.asarray(row.clip(0, 1))
        if row.size == 1:
            return np.asarray(np.exp(-np.logaddexp(0, -row)))
        powers = np.exp(row - row.max())
        return np.asarray(powers / powers.sum())

    def _detections(self, values: list[Array], placement: PicturePlacement, top: int) -> tuple[Array, Array, Array]:
        layout, min_score = self._recipe.boxes, self._recipe.min_score or 0
        suppressed = layout in ("ssd", "end2end", "detr")
        if layout == "detr":
            coordinates, scores, classes = self._best_classes(*_queries(*values), min_score)
        elif suppressed:
            coordinates, scores, classes = self._listed(values)
        else:
            candidates = _grid_cells(values[0], placement) if layout == "fastestdet" else self._dense(values)
            coordinates, scores, classes = self._best_classes(*candidates, min_score)
        if scores.size and np.fmax.reduce(scores) > 1 + _SLACK:
            raise _unfit(f"a score of {np.nanmax(scores):.3g} is no probability, so these are not {layout} boxes")
        wanted = (scores >= min_score) & (scores > 0)
        for index in self._background:
            wanted &= classes != index
        chosen = np.flatnonzero(wanted)
        chosen = chosen[np.argsort(-scores[chosen], kind="stable")[:MAX_CANDIDATES]]
        boxes = coordinates[chosen].astype(np.float64)
        if layout in ("yolov5", "yolov8", "fastestdet", "detr"):
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        if layout == "ssd" or (chosen.size and np.nanmax(coordinates) <= _MAX_UNIT_COORDINATE):
            boxes *= placement.input * 2
        own, resized, corner, _ = (np.array(pair * 2) for pair in placement)
        shown = ((boxes - corner) * own / resized).clip(0, own)
        # A box that lies wholly in a letterbox's border has no area left.
        kept = np.flatnonzero((shown[:, 2:] > shown[:, :2]).all(axis=1))
        if not suppressed:
            kept = kept[_suppress(boxes[kept], classes[chosen[kept]], self._recipe.nms_iou or 0, top)]
        kept = kept[:top]
        return shown[kept], scores[chosen[kept]].clip(0, 1), classes[chosen[kept]]

    def _dense(self, values: list[Array]) -> tuple[Array, Array]:
        """The coordinates of each candidate, and its score for each class."""
        first, layout = values[0][0] if values[0].ndim > 2 else values[0], self._recipe.boxes
        if layout == "xyxy":
            coordinates = first if first.shape[1] == 4 else first.T
            table = values[1].squeeze()
            table = table.T if table.ndim == 2 and len(table) != len(coordinates) else table
            table = (
                table.reshape(len(coordinates), -1)
                if len(coordinates)
                else np.zeros((0, len(self._recipe.labels) or 1))
            )
        else:
            start = 5 if layout == "yolov5" else 4
            width = start + len(self._recipe.labels) if self._recipe.labels else None
            across = first.shape[0] == width or (first.shape[1] != width and first.shape[0] < first.shape[1])
            rows = first.T if across and not (layout == "yolov5" and width in (None, first.shape[1])) else first
            coordinates, table = rows[:, :4], rows[:, start:]
            table = table * rows[:, 4:5] if layout == "yolov5" else table
        if coordinates.shape[1] != 4:
            raise ValueError
        return coordinates, table

    def _best_classes(self, coordinates: Array, table: Array, min_score: float) -> tuple[Array, Array, Array]:
        """The coordinates of each candidate, and the score and index of its best class."""
        self._require_classes(table.shape[1])
        if self._background:
            table = table.copy()
            table[:, self._background] = 0
        scores, classes = table.max(axis=1), np.zeros(len(table), np.int64)
        likely = scores >= min_score
        classes[likely] = table[likely].argmax(axis=1)
        return coordinates, scores, classes

    def _listed(self, values: list[Array]) -> tuple[Array, Array, Array]:
        """As `_best_classes`, for a model that has done its own suppression."""
        labels = self._recipe.labels
        if self._recipe.boxes == "end2end":
            rows = values[0][0] if values[0].ndim > 2 else values[0]
            coordinates, scores, classes = np.split(rows, [4, 5], axis=1)
            scores, classes = scores.reshape(len(rows)), classes.reshape(len(rows))
        else:
            coordinates, classes, scores = values[0][0][:, [1, 0, 3, 2]], values[1][0], values[2][0]
            # The operator does not count the background, which many label files list first.
            classes = classes + (0 in self._background)
        if not np.array_equal(classes, np.rint(classes)) or classes.min(initial=0) < 0:
            raise ValueError
        if labels and classes.max(initial=0) >= len(labels):
            raise _unfit(f"there are {len(labels)} labels, and the model gives class {classes.max():g}")
        return coordinates, scores, classes.astype(np.int64)


def _queries(boxes: Array, logits: Array) -> tuple[Array, Array]:
    """DETR's candidates. The last of its classes stands for no object."""
    if boxes.shape != (*logits.shape[:2], 4):
        raise ValueError
    powers = np.exp(logits[0] - logits[0].max(axis=1, keepdims=True))
    return boxes[0], (powers / powers.sum(axis=1, keepdims=True))[:, :-1]


def _grid_cells(output: Array, placement: PicturePlacement) -> tuple[Array, Array]:
    """FastestDet's candidates: for each cell, the centre and size from 0 to 1, and the score for each class."""
    width, height = placement.input
    # The channels may come first or last. The grid has the input's proportions, and no class's score is negative.
    grid = min(
        (output[0], output[0].transpose(2, 0, 1)),
        key=lambda view: (abs(view.shape[1] * width - view.shape[2] * height), view[5:].min(initial=0) < 0),
    )
    (rows, columns), cells = grid.shape[1:], grid.reshape(len(grid), -1)
    down, across = np.divmod(np.arange(rows * columns), columns)
    centres = (across + np.tanh(cells[1])) / columns, (down + np.tanh(cells[2])) / rows
    sizes = np.exp(-np.logaddexp(0, -cells[3:5]))
    table = cells[0].clip(0) ** _OBJECTNESS_WEIGHT * cells[5:].clip(0) ** (1 - _OBJECTNESS_WEIGHT)
    return np.stack([*centres, *sizes], axis=1), table.T


def _suppress(boxes: Array, classes: Array, iou: float, top: int) -> Array:
    """Return the positions of the boxes, best first, that no better box of their class overlaps by more than `iou`."""
    left, top_edge, right, bottom = np.ascontiguousarray(boxes.T)
    areas, rest, kept = (right - left) * (bottom - top_edge), np.arange(len(boxes)), list[int]()
    while rest.size and len(kept) < top:
        best, rest = rest[0], rest[1:]
        kept.append(best)
        across = np.minimum(right[best], right[rest]) - np.maximum(left[best], left[rest])
        down = np.minimum(bottom[best], bottom[rest]) - np.maximum(top_edge[best], top_edge[rest])
        shared = np.maximum(across, 0) * np.maximum(down, 0)
        rest = rest[(shared <= iou * (areas[best] + areas[rest] - shared)) | (classes[rest] != classes[best])]
    return np.array(kept, np.int64)


def _unfit(message: str) -> UnsupportedModelError:
    return UnsupportedModelError(message, hint="Push it with the --task, --boxes and --labels that belong to it.")
