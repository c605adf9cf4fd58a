"""What a model found in pictures."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from edgehaul.cli import terminal
from edgehaul.cli.views.tables import named_table

if TYPE_CHECKING:
    from edgehaul.tools.predict_files import PictureResult
    from edgehaul_core.vision.recipe import Recipe


class PredictResult(NamedTuple):
    model: str
    pictures: list[PictureResult]


def show_recipe(recipe: Recipe | None) -> None:
    if recipe:
        terminal.say(f"  pictures: {recipe.pictures}")
        if recipe.predictions:
            terminal.say(f"  predictions: {recipe.predictions}")
        for taken in recipe.taken:
            terminal.say(f"    {taken}", "dim")


def show(device: str, result: PredictResult) -> None:
    first = result.pictures[0].predictions
    terminal.say(f"{device}: {result.model} version {first.version}", "bold")
    if first.simulated:
        terminal.say(f"  simulated: {first.note}", "yellow")
    rows: list[tuple[str, ...]] = []
    for file, predictions, _ in result.pictures:
        rows += [
            (
                "" if rank else str(file),
                each["label"],
                f"{each['score']:.3f}",
                " ".join(f"{edge:.0f}" for edge in each.get("box", ())),
            )
            for rank, each in enumerate(predictions)
        ] or [(str(file), "(nothing found)", "", "")]
    columns = 4 if any(row[3] for row in rows) else 3
    named_table(("PICTURE", "LABEL", "SCORE", "BOX")[:columns], [row[:columns] for row in rows], names=(0, 1))
    if drawn := result.pictures[0].drawn:
        terminal.say(f"drawn in {drawn.parent if result.pictures[1:] else drawn}")


def to_json(result: PredictResult) -> dict[str, Any]:
    """A push may come between two pictures, so each also names its version."""
    first = result.pictures[0].predictions
    pictures = [
        {"file": str(file), "version": found.version, "predictions": found, "output": drawn and str(drawn)}
        for file, found, drawn in result.pictures
    ]
    facts = {"version": first.version, "simulated": first.simulated, "note": first.note}
    return {"model": result.model, **facts, "pictures": pictures}
