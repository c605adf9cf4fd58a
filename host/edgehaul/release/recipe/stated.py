"""What a model's own files say about its pictures and predictions: Edgehaul, Ultralytics, Hugging Face, timm."""

from __future__ import annotations

import ast
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgehaul.release.options import PredictionOptions
from edgehaul.release.recipe.labels import labels_from
from edgehaul.release.recipe.stored import read_stored
from edgehaul_core.errors import UsageError
from edgehaul_core.formats import ModelHeader, OnnxHeader
from edgehaul_core.formats.onnx.graph import read_metadata
from edgehaul_core.vision.recipe import CLASSIFY, CROP, DETECT, LETTERBOX, STRETCH, Preprocessing

_MAX_BYTES = 16 * 2**20
_PILLOW_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_CONVNEXT_WARPS_FROM = 384
_LIKE_DETR = frozenset(f"{name}ForObjectDetection" for name in ("Detr", "Yolos", "TableTransformer"))
"""Later relatives, such as RT-DETR, have a sigmoid for each class in place of the softmax."""


@dataclass(frozen=True)
class Stated:
    """What one file states. `origin` names it for the user, and `fault` says why it is of no use."""

    origin: str
    pictures: Preprocessing | None = None
    task: str | None = None
    boxes: str | None = None
    labels: tuple[str, ...] = ()
    fault: str | None = None
    min_score: float | None = None
    nms_iou: float | None = None
    probabilities: bool | None = None


def read_stated(model: Path, header: ModelHeader, beside: Path) -> Iterator[Stated]:
    """`model` is the file of `header`, and `beside` the user's own file or folder. The most specific comes first."""
    stored = _guarded("the recipe that the file keeps", lambda origin: _stored(origin, model, header))
    if stored.pictures or stored.fault:
        yield stored  # It already holds what the other files stated.
        return
    if isinstance(header, OnnxHeader) and (read_metadata(model, "author") or "").startswith("Ultralytics"):
        yield _guarded("the model's Ultralytics metadata", lambda origin: _ultralytics(origin, model))
    folder = beside if beside.is_dir() else beside.absolute().parent
    for name, read in (("preprocessor_config.json", _preprocessor), ("config.json", _config)):
        places = [folder / name, *([folder.parent / name] if folder.name == "onnx" else [])]
        path = next((path for path in places if path.is_file() and path.stat().st_size <= _MAX_BYTES), None)
        if path:
            yield _guarded(name, lambda origin: read(origin, _json_in(path)))  # noqa: B023


def _guarded(origin: str, read: Callable[[str], Stated]) -> Stated:
    try:
        return read(origin)
    except (
        ValueError,
        TypeError,
        AttributeError,
        LookupError,
        SyntaxError,
        ArithmeticError,
        RecursionError,
        OSError,
        UsageError,
    ) as error:
        return Stated(origin, fault=f"it cannot be understood ({type(error).__name__}: {error})")


def _json_in(path: Path) -> dict[str, Any]:
    """Many programs have a config.json, so one that is not even JSON is taken to be theirs."""
    try:
        data = json.loads(path.read_bytes())
    except ValueError:
        if path.name != "config.json":
            raise
        return {}
    return data if isinstance(data, dict) else {}


def _stored(origin: str, model: Path, header: ModelHeader) -> Stated:
    if (recipe := read_stored(model, header)) is None:
        return Stated(origin)
    stated = Stated(origin, replace(recipe.pictures, steps=None, draft=None, yuv=None, on_chip=None))
    if (kept := recipe.predictions) is None:
        return stated
    PredictionOptions(task=kept.task, boxes=kept.boxes, min_score=kept.min_score, nms_iou=kept.nms_iou)
    ids = kept.label_ids or [""] * len(kept.labels)
    lines = [f"{each} {label}" for each, label in zip(ids, kept.labels, strict=True)]
    stated = replace(stated, task=kept.task, boxes=kept.boxes, labels=labels_from(lines) if lines else ())
    return replace(stated, min_score=kept.min_score, nms_iou=kept.nms_iou, probabilities=kept.probabilities)


def _ultralytics(origin: str, model: Path) -> Stated:
    def value(key: str, default: str) -> Any:
        return ast.literal_eval(read_metadata(model, key) or default)

    task = read_metadata(model, "task")
    size = value("imgsz", "None")
    pictures = Preprocessing(std=(1.0,), resize=CROP if task == CLASSIFY else LETTERBOX, size=size and _size(size))
    if task not in (CLASSIFY, DETECT):
        return Stated(origin, pictures)
    listed = value("end2end", "False") or dict(value("args", "{}")).get("nms")
    boxes = "end2end" if listed and task == DETECT else None
    return Stated(origin, pictures, task, boxes, labels_from(names) if (names := value("names", "None")) else ())


def _preprocessor(origin: str, config: dict[str, Any]) -> Stated:
    if not config.keys() & {"image_mean", "image_processor_type", "crop_size"}:
        return Stated(origin)
    mean, std = (
        (_floats(config.get("image_mean", 0)), _floats(config.get("image_std", 1)))
        if config.get("do_normalize", "image_mean" in config)
        else ((0.0,), (1.0,))
    )
    factor = float(config.get("rescale_factor", 1 / 255)) if config.get("do_rescale", True) else 1.0
    if not math.isclose(factor, 1 / 255) or max(*mean, *std) > 1:
        # In pixels from 0 to 255, which a value above 1 announces.
        offset = 1.0 if config.get("rescale_offset") else 0.0
        mean = tuple((value + offset) / factor for value in mean)
        std = tuple(max(value / factor, math.nextafter(1, 2)) for value in std)
    interpolation = _PILLOW_FILTERS.get(config.get("resample", 2))
    pictures = Preprocessing(
        mean,
        std,
        bool(config.get("do_flip_channel_order") or config.get("do_flip_channels")),
        interpolation=interpolation,
    )
    size = config.get("size")
    if isinstance(size, int) and config.get("max_size"):
        size = {"shortest_edge": size, "longest_edge": config["max_size"]}
    if isinstance(size, dict) and "longest_edge" in size:
        edges = size.get("shortest_edge") or size["longest_edge"], size["longest_edge"]
        return Stated(origin, replace(pictures, edges=_size(edges)))
    if size is None:
        return Stated(origin, pictures)
    edge = size.get("shortest_edge") if isinstance(size, dict) else None
    keeps_shape, resized = edge is not None or isinstance(size, int), _size(edge or size)
    if config.get("crop_pct") and resized[0] < _CONVNEXT_WARPS_FROM:
        return Stated(origin, replace(pictures, resize=CROP, size=resized, crop_fraction=float(config["crop_pct"])))
    if config.get("do_center_crop") and config.get("crop_size"):
        cropped = _size(config["crop_size"])
        fraction = min(cropped[0] / resized[0], 1.0)
        return Stated(
            origin, replace(pictures, resize=CROP if keeps_shape else STRETCH, size=cropped, crop_fraction=fraction)
        )
    return Stated(origin, replace(pictures, resize=STRETCH, size=resized))


def _config(origin: str, config: dict[str, Any]) -> Stated:
    if timm := config.get("pretrained_cfg"):
        resize = {"center": CROP, "squash": STRETCH}[timm.get("crop_mode", "center")]
        scaling = _floats(timm["mean"]), _floats(timm["std"])
        fraction, size = min(float(timm.get("crop_pct", 0.875)), 1.0), _size(timm["input_size"][1:])
        pictures = Preprocessing(*scaling, False, resize, fraction, timm.get("interpolation"), size)
        names = config.get("label_names")
        return Stated(
            origin, pictures, CLASSIFY if config.get("num_classes") else None, None, labels_from(names) if names else ()
        )
    architectures = list(map(str, config.get("architectures") or ()))
    classifies = any("ForImageClassification" in name for name in architectures)
    if not (classifies or _LIKE_DETR.intersection(architectures)):
        return Stated(origin)
    labels = labels_from(names) if (names := config.get("id2label")) else ()
    return Stated(origin, None, CLASSIFY, None, labels) if classifies else Stated(origin, None, DETECT, "detr", labels)


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values if isinstance(values, list) else [values]))


def _size(size: Any) -> tuple[int, ...]:
    sides = [size["height"], size["width"]] if isinstance(size, dict) else [size] * 2 if isinstance(size, int) else size
    return tuple(map(int, sides))
