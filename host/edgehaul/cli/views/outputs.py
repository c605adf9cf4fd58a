"""What a model answered."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from edgehaul.cli import terminal
from edgehaul.cli.views.tables import named_table
from edgehaul.client.agent import Outputs
from edgehaul.samples import PLAIN_IMAGES, ImageOptions
from edgehaul.samples.load import PICTURE_SUFFIXES
from edgehaul_core.tensors import Array, dtype_name, format_shape

_MAX_SHOWN_VALUES = 12
_MAX_JSON_VALUES = 1024
"""The scores of an ImageNet classifier fit."""


@dataclass(frozen=True)
class RunResult:
    """`files` has one for each answer, and none for a generated sample."""

    model: str
    answers: list[Outputs]
    files: list[Path]
    images: ImageOptions
    saved: Path | None
    warnings: tuple[str, ...] = ()


def show(device: str, run: RunResult) -> None:
    first, count = run.answers[0], len(run.answers)
    samples = f"{count} sample{'s' * (count != 1)}" if run.files else "a generated sample"
    terminal.say(f"{device}: {run.model} version {first.version} answered {samples}", "bold")
    if first.simulated:
        terminal.say(f"  simulated: {first.note}", "yellow")
    if run.images == PLAIN_IMAGES and any(file.suffix.lower() in PICTURE_SUFFIXES for file in run.files):
        terminal.say("  pictures were not normalized; the model may need --mean, --std or --bgr", "dim")
    labels = [f"{index} {file.name}" for index, file in enumerate(run.files)] or [""]
    rows = [
        (label, name, dtype_name(array), format_shape(array.shape), _summary(array))
        for label, answer in zip(labels, run.answers, strict=True)
        for name, array in answer.items()
    ]
    start = 0 if count > 1 else 1
    headings = ("SAMPLE", "OUTPUT", "TYPE", "SHAPE", "VALUES")
    named_table(headings[start:], [row[start:] for row in rows], names=range(2 - start))
    if run.saved:
        terminal.say(f"saved to {run.saved}")


def to_json(run: RunResult) -> dict[str, Any]:
    """`outputs` are the first sample's, and `results` has those of every sample."""
    first = run.answers[0]
    files = [str(file) for file in run.files]
    outputs = [[_output_to_json(*output) for output in answer.items()] for answer in run.answers]
    return {
        "model": run.model,
        "version": first.version,
        "simulated": first.simulated,
        "note": first.note,
        "samples": len(run.answers),
        "generated": not run.files,
        "outputs": outputs[0],
        "results": [{"file": file, "outputs": each} for file, each in zip_longest(files, outputs)],
        "output": str(run.saved) if run.saved else None,
    }


def _output_to_json(name: str, array: Array) -> dict[str, Any]:
    values = [_json_value(value) for value in array.ravel().tolist()] if array.size <= _MAX_JSON_VALUES else None
    return {"name": name, "dtype": dtype_name(array), "shape": array.shape, "values": values}


def _json_value(value: object) -> object:
    """JSON has no number for NaN or an infinity, so their names become strings."""
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _summary(array: Array) -> str:
    if array.size <= _MAX_SHOWN_VALUES or array.dtype.kind == "O":
        values = array.ravel()[:_MAX_SHOWN_VALUES].tolist()
        shown = " ".join(f"{value:.4g}" if isinstance(value, float) else repr(value) for value in values)
        return shown + " ..." * (array.size > _MAX_SHOWN_VALUES)
    with np.errstate(all="ignore"):
        mean = array.mean(dtype=np.float64)
    return f"{float(array.min()):.4g} to {float(array.max()):.4g} (at {array.argmax()}), mean {mean:.4g}"
