"""A release's accuracy on labelled data."""

from __future__ import annotations

from typing import TYPE_CHECKING

from edgehaul.cli import terminal
from edgehaul.cli.views.tables import named_table

if TYPE_CHECKING:
    from edgehaul.performance.accuracy.evaluate import Evaluation

_MAX_ROWS = 10


def show(device: str, result: Evaluation) -> None:
    figures = ", ".join(f"{name} {value:.3f}" for name, value in result.figures.items())
    simulated = " (simulated)" if result.simulated else ""
    terminal.say(
        f"{device}: {result.model} version {result.version}: {figures}, on {result.samples} pictures{simulated}", "bold"
    )
    rows = [(each.label, f"{each.accuracy:.3f}", each.samples) for each in result.worst_classes]
    named_table(("WORST CLASSES", result.metric.upper(), "SAMPLES"), rows, names=(0,))
    if result.failed:
        terminal.say(f"{len(result.failed)} pictures failed, and count as wrong:", "yellow")
        for each in result.failed[:_MAX_ROWS]:
            terminal.say(f"  {each.file}: {each.cause}", "yellow")
    if result.compared_accuracy is not None:
        earlier = f"version {result.compared_version} has {result.metric} {result.compared_accuracy:.3f}"
        terminal.say(f"{earlier}; {len(result.changed)} pictures changed")
        if changes := [(each.file, each.before, each.after) for each in result.changed[:_MAX_ROWS]]:
            named_table(("PICTURE", "BEFORE", "NOW"), changes, names=(0, 1, 2))
