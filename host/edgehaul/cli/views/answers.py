"""What a model answered."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgehaul.cli import terminal
from edgehaul.reaching.client import Outputs
from edgehaul_core.tensors import Array, dtype_name, format_shape

_MAX_SHOWN_VALUES = 12


@dataclass(frozen=True)
class Run:
    model: str
    answers: list[Outputs]
    generated: bool
    saved: Path | None


def show(device: str, run: Run) -> None:
    first, count = run.answers[0], len(run.answers)
    samples = "a generated sample" if run.generated else f"{count} sample{'s' * (count != 1)}"
    terminal.say(f"{device}: {run.model} version {first.version} answered {samples}", "bold")
    if first.simulated:
        terminal.say(f"  simulated: {first.note}", "yellow")
    rows = [
        (index, name, dtype_name(array), format_shape(array.shape), _summary(array))
        for index, answer in enumerate(run.answers)
        for name, array in answer.items()
    ]
    start = 0 if count > 1 else 1
    terminal.table(("SAMPLE", "OUTPUT", "TYPE", "SHAPE", "VALUES")[start:], [row[start:] for row in rows])
    if run.saved:
        terminal.say(f"saved to {run.saved}")


def to_json(run: Run) -> dict[str, Any]:
    """`outputs` describes the first sample's; the values are in the saved file."""
    first = run.answers[0]
    return {
        "model": run.model,
        "version": first.version,
        "simulated": first.simulated,
        "note": first.note,
        "samples": len(run.answers),
        "generated": run.generated,
        "outputs": [{"name": name, "dtype": dtype_name(a), "shape": a.shape} for name, a in first.items()],
        "file": str(run.saved) if run.saved else None,
    }


def _summary(array: Array) -> str:
    if array.size <= _MAX_SHOWN_VALUES or array.dtype.kind == "O":
        values = array.ravel()[:_MAX_SHOWN_VALUES].tolist()
        shown = " ".join(f"{value:.4g}" if isinstance(value, float) else repr(value) for value in values)
        return shown + " ..." * (array.size > _MAX_SHOWN_VALUES)
    with np.errstate(all="ignore"):
        mean = array.mean(dtype=np.float64)
    return f"{float(array.min()):.4g} to {float(array.max()):.4g} (at {array.argmax()}), mean {mean:.4g}"
