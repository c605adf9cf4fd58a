"""What a model is: from its file, or from a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from edgehaul.cli import terminal
from edgehaul.cli.views.predictions import show_recipe
from edgehaul.cli.views.tables import named_table
from edgehaul_core.files import format_size
from edgehaul_core.formats import ModelHeader
from edgehaul_core.messages import Description, Release
from edgehaul_core.tensors import TensorSpec, format_shape


def show_header(header: ModelHeader) -> None:
    facts = [("format", header.format), ("name", header.name), ("size", format_size(header.size_bytes))]
    terminal.table((), [(label, value) for label, value in (*facts, *header.facts()) if value not in (None, "")])
    _show_tensors(header.inputs, header.outputs)
    for headings, rows in header.tables():
        if rows:
            terminal.say("")
            terminal.table(headings, rows)


def show_description(device: str, description: Description, title: str = "") -> None:
    chip = f" for {description.soc}" if description.soc else ""
    subject = title or description.name or "the model"
    terminal.say(f"{device}: {subject} (.{description.format}{chip}) on {description.provider}", "bold")
    if description.note:
        terminal.say(f"  {'simulated' if description.simulated else 'note'}: {description.note}", "yellow")
    _show_tensors(description.inputs, description.outputs)


def show_release(device: str, release: Release) -> None:
    show_description(device, release.description, f"{release.manifest.name} version {release.version}")
    show_recipe(release.manifest.recipe)
    if release.manifest.attachments:
        terminal.say(f"  attached: {', '.join(release.manifest.attachments)}")


def release_to_json(release: Release) -> dict[str, Any]:
    """`name` is the one that the model is served under; the file's own is `header_name`."""
    names = {"name": release.manifest.name, "header_name": release.description.name}
    recipe = asdict(release.manifest.recipe) if release.manifest.recipe else None
    carried = {"recipe": recipe, "attachments": list(release.manifest.attachments)}
    return {**asdict(release.description), **names, "version": release.version, **carried}


def _show_tensors(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]) -> None:
    rows = [
        (side, spec.name, spec.dtype, format_shape(spec.shape), spec.layout, spec.size_bytes)
        for side, specs in (("input", inputs), ("output", outputs))
        for spec in specs
    ]
    if rows:
        columns = 6 if any(spec.layout for spec in (*inputs, *outputs)) else 4
        terminal.say("")
        headings = ("", "NAME", "TYPE", "SHAPE", "LAYOUT", "BYTES")
        named_table(headings[:columns], [row[:columns] for row in rows], names=(0, 1))
