"""Where a device's numbers leave the source's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from edgehaul.cli import terminal
from edgehaul_core.comparison import describe_failures

if TYPE_CHECKING:
    from edgehaul.performance.profiling.divergence import Divergence, LayerComparison

_NEIGHBOURS = 2


def verdict(found: Divergence) -> str:
    subject = f"{found.model} on {found.backend}"
    if first := found.first:
        place = f"{first.op} ({', '.join(first.source_nodes)}), value {first.comparison.name!r}"
        return f"{subject} first leaves {found.source} at {place}: {first.comparison.detail}"
    if found.diverged:
        return f"{subject} differs from {found.source}, but no layer shows where: {describe_failures(found.outputs)}"
    compared = f"{len(found.layers)} layers were compared, on {found.sample_kind} samples"
    return f"{subject} agrees with {found.source}; {compared}"


def show(device: str, found: Divergence) -> None:
    index = found.layers.index(found.first) if found.first else 0
    _show(device, found, found.layers[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1] if found.first else ())


def show_every_layer(device: str, found: Divergence) -> None:
    _show(device, found, found.layers)


def _show(device: str, found: Divergence, layers: Sequence[LayerComparison]) -> None:
    if layers:
        terminal.table(("VALUE", "OPERATOR", "SOURCE NODES", "RESULT", "DETAIL"), map(_row, layers))
    terminal.say(f"{device}: {verdict(found)}", "bold red" if found.diverged else "green")
    if found.first:
        outputs = describe_failures(found.outputs) or "the outputs still agree"
        terminal.say(f"On {found.sample_kind} sample {found.sample}, {outputs}.")
    if found.note:
        terminal.say(f"Note: {found.note}")


def _row(layer: LayerComparison) -> tuple[str, ...]:
    found = layer.comparison
    return found.name, layer.op, ", ".join(layer.source_nodes), "agrees" if found.passed else "differs", found.detail
