"""Joins the user's options and what the model's files state into one recipe."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from edgehaul.check.traits import final_operator
from edgehaul.release.options import PredictionOptions
from edgehaul.release.recipe import outputs
from edgehaul.release.recipe.labels import read_labels, without_wordnet_ids
from edgehaul.release.recipe.stated import Stated, read_stated
from edgehaul_core.ascend.aipp import aipp_settings, dynamic_aipp, scaled_on_chip
from edgehaul_core.errors import InvalidInputError, UsageError
from edgehaul_core.formats import ModelHeader, OmHeader, read_header
from edgehaul_core.formats.om.dynamic_aipp import YUV420
from edgehaul_core.tensors import TensorSpec, array_spec, match_outputs
from edgehaul_core.vision.preprocess import Preprocessor
from edgehaul_core.vision.recipe import (
    CLASSIFY,
    DEFAULT_MIN_SCORE,
    DEFAULT_NMS_IOU,
    DETECT,
    ImageOptions,
    Postprocessing,
    Preprocessing,
    Recipe,
    Steps,
    Yuv,
)

_GIVING_LOGITS = ("Gemm", "MatMul", "Conv", "Add", "LogSoftmax")


class _NotTakenError(Exception):
    """What a file states about pictures cannot be read, or does not fit the model."""


def resolve_recipe(
    model: Path,
    header: ModelHeader,
    beside: Path,
    images: ImageOptions,
    asked: PredictionOptions,
    source: Path | None = None,
) -> Recipe | None:
    """None if nobody says anything about pictures. `beside` is the user's own file or folder.

    With dynamic AIPP an application cannot normalize for itself, so what the files of `source` state counts too.
    """
    aipp, fault = aipp_settings(header, None), _picture_fault(header)
    if fault and asked != PredictionOptions():
        raise UsageError(f"predictions need a model that takes one picture, and {fault}")
    if fault and not aipp:
        return None
    stated = list(read_stated(model, header, beside))
    if not aipp:
        return _resolved(model, header, stated, images, asked)
    # What the files state is about the tensor that the chip makes, so their mean and std count.
    if source and not any(each.pictures for each in stated):
        stated += read_stated(source, read_header(source), source)
    recipe = _resolved(model, replace(header, inputs=(aipp[0].model_input,)), stated, images, asked)
    return with_dynamic_aipp(replace(recipe, predictions=None) if recipe and fault else recipe, header, images)


def with_dynamic_aipp(recipe: Recipe | None, built: ModelHeader, images: ImageOptions) -> Recipe | None:
    """A model with dynamic AIPP always has a recipe, as that is what steers the chip. Others keep theirs, or none."""
    if not dynamic_aipp(built):
        return recipe
    return replace(recipe or Recipe(), pictures=scaled_on_chip(built, recipe.pictures if recipe else images))


def _resolved(
    model: Path, header: ModelHeader, stated: list[Stated], images: ImageOptions, asked: PredictionOptions
) -> Recipe | None:
    yuv = None if dynamic_aipp(header) else _yuv(header)
    steps = {name: Steps(name, *pair) for name, pair in header.quantization_steps().items()}
    try:
        pictures, taken = _pictures(header.inputs[0], stated, images, steps.get(header.inputs[0].name), yuv)
    except _NotTakenError as error:
        pictures, taken = Preprocessing().under(images), [str(error)]
        if asked == PredictionOptions():
            stated = []  # A stated task would get pictures that are prepared wrongly.
    try:
        predictions, also_taken = _predictions(model, header, stated, asked)
    except UsageError as error:
        if asked != PredictionOptions():
            raise
        predictions, also_taken = None, [f"the stated task is not taken: {error.message}"]
    if predictions is None and pictures == Preprocessing() and not (taken or also_taken):
        return None
    # A recipe that names its interpolation repeats a training transform, which a reduced decoding would alter.
    draft = True if predictions and not pictures.interpolation else None
    pictures = replace(pictures, steps=steps.get(header.inputs[0].name), draft=draft, yuv=yuv)
    if predictions:
        predictions = replace(predictions, steps=tuple(steps[name] for name in predictions.outputs if name in steps))
    return Recipe(pictures, predictions, (*taken, *also_taken))


def for_built_model(recipe: Recipe, source: ModelHeader, built: ModelHeader, *, asked: bool) -> Recipe | None:
    """A vendor's compiler may rename the outputs, and make the model take bytes that it scales itself.

    A recipe that the user has not `asked` for is dropped if the built model cannot take pictures.
    """
    if not recipe.pictures.on_chip:
        if not asked and _picture_fault(built):
            return None
        if _is_float(source.inputs[0]) and not _is_float(built.inputs[0]):
            recipe = replace(recipe, pictures=replace(recipe.pictures, mean=(), std=()))
        recipe = replace(recipe, pictures=replace(recipe.pictures, yuv=_yuv(built)))
    if recipe.predictions is None:
        return recipe
    names = match_outputs([spec.name for spec in built.outputs], [spec.name for spec in source.outputs]) or {}
    renamed = tuple(names.get(name, name) for name in recipe.predictions.outputs)
    return replace(recipe, predictions=replace(recipe.predictions, outputs=renamed))


def _first_given(*values: float | None) -> float:
    return next(float(value) for value in values if value is not None)


def _is_float(spec: TensorSpec) -> bool:
    return array_spec(spec).dtype.startswith("float")


def _yuv(header: ModelHeader) -> Yuv | None:
    """Where the chip's own preprocessing takes NV12 or NV21. One that states no matrix is given video's BT.601."""
    for aipp in header.aipp if isinstance(header, OmHeader) else ():
        if aipp.image_format == YUV420:
            return Yuv(aipp.yuv_standard or Yuv.standard, aipp.swaps_uv)
    return None


def _picture_fault(header: ModelHeader) -> str:
    if len(header.inputs) != 1:
        return f"this one has {len(header.inputs)} inputs"
    try:
        Preprocessor(header.inputs[0], Preprocessing(yuv=_yuv(header)))
    except InvalidInputError as error:
        return error.message
    return ""


def _pictures(
    spec: TensorSpec, stated: list[Stated], images: ImageOptions, steps: Steps | None, yuv: Yuv | None
) -> tuple[Preprocessing, list[str]]:
    """Raises _NotTakenError. An integer input that is not quantized takes plain pixels, which its model scales."""
    for each in stated:
        if each.fault:
            raise _NotTakenError(f"{each.origin} is not taken: {each.fault}")
        if found := each.pictures:
            found = found if steps or _is_float(spec) else replace(found, mean=(), std=())
            try:
                Preprocessor(spec, replace(found, steps=steps, yuv=yuv)).from_frame(
                    np.zeros((1, 1, 3), np.uint8), bgr=False
                )
            except InvalidInputError as error:
                raise _NotTakenError(f"{each.origin} is not taken: {error.message}") from error
            changed = ", under your options" if found.under(images) != found else ""
            return found.under(images), [f"taken from {each.origin}: {found}{changed}"]
    return Preprocessing().under(images), []


def _predictions(
    model: Path, header: ModelHeader, stated: list[Stated], asked: PredictionOptions
) -> tuple[Postprocessing | None, list[str]]:
    source = next((each for each in stated if each.task and asked.task in (None, each.task)), Stated(""))
    if asked == PredictionOptions() and source.task is None:
        return None, []
    labels, ids = without_wordnet_ids(source.labels if asked.labels is None else read_labels(Path(asked.labels)))
    task = asked.task or (DETECT if asked.boxes or asked.nms_iou is not None else source.task)
    task = task or (CLASSIFY if all(map(outputs.holds_classes, header.outputs)) else DETECT)
    facts = [f"task {task}"] * (asked.task is None) + [f"{len(labels)} labels"] * bool(asked.labels is None and labels)
    taken = [f"taken from {source.origin}: {', '.join(facts)}"] if source.task and facts else []
    if task == CLASSIFY:
        if asked.boxes or asked.nms_iou is not None or asked.min_score is not None:
            raise UsageError("--boxes, --min-score and --nms-iou are for --task detect", hint="Leave them out.")
        name = outputs.classifier_output(header.outputs, len(labels))
        operator = final_operator(model, header, name)
        known = (
            True
            if operator in ("Softmax", "Sigmoid")
            else False
            if operator in _GIVING_LOGITS
            else source.probabilities
        )
        count = outputs.class_count(next(spec for spec in header.outputs if spec.name == name))
        if labels and count not in (None, len(labels)):
            hint = "Give one label for each class, in the model's order."
            raise UsageError(f"there are {len(labels)} labels, and the model gives {count} classes", hint=hint)
        return Postprocessing(task, (name,), labels, probabilities=known, label_ids=ids, class_count=count), taken
    layout, names = outputs.detector_outputs(
        header.outputs, asked.boxes or source.boxes, len(labels), header.detection_outputs(model)
    )
    min_score = _first_given(asked.min_score, source.min_score, DEFAULT_MIN_SCORE)
    nms_iou = _first_given(asked.nms_iou, source.nms_iou, DEFAULT_NMS_IOU)
    count = outputs.detector_class_count(layout, next(spec for spec in header.outputs if spec.name == names[0]))
    return Postprocessing(task, names, labels, layout, min_score, nms_iou, label_ids=ids, class_count=count), taken
