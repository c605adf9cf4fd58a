"""What a model answered."""

from __future__ import annotations

from dataclasses import dataclass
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
    """`outputs` describes the first sample's; the values are in the saved file."""
    first = run.answers[0]
    return {
        "model": run.model,
        "version": first.version,
        "simulated": first.simulated,
        "note": first.note,
        "samples": len(run.answers),
        "generated": not run.files,
        "outputs": [{"name": name, "dtype": dtype_name(a), "shape": a.shape} for name, a in first.items()],
        "output": str(run.saved) if run.saved else None,
    }


def _summary(array: Array) -> str:
    if array.size <= _MAX_SHOWN_VALUES or array.dtype.kind == "O":
        values = array.ravel()[:_MAX_SHOWN_VALUES].tolist()
        shown = " ".join(f"{value:.4g}" if isinstance(value, float) else repr(value) for value in values)
        return shown + " ..." * (array.size > _MAX_SHOWN_VALUES)
    with np.errstate(all="ignore"):
        mean = array.mean(dtype=np.float64)
    return f"{float(array.min()):.4g} to {float(array.max()):.4g} (at {array.argmax()}), mean {mean:.4g}"
