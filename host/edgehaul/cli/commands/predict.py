"""`predict` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli.flags import common as opt
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views import evaluations, predictions
from edgehaul.device import Device

app = typer.Typer()


@app.command()
def predict(
    name: opt.ModelName,
    pictures: Annotated[list[Path], typer.Argument(metavar="PICTURE...", help="Picture files, or folders of them.")],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="OUT", help="Draw the predictions, into a picture file or a folder."),
    ] = None,
    top: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="The most for each picture; 5 classes or 300 boxes by default."),
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Show the classes or the boxes that a model finds in pictures."""
    from edgehaul.tools.predict_files import predict_files

    selection = Selection(device, group, everything, exclude)

    def predict_on(target: Device) -> predictions.PredictResult:
        found = predict_files(target, name, pictures, selection.own_path(output, target.name), top)
        return predictions.PredictResult(name, list(found))

    report(selection.each(predict_on), as_json, one_by_one(predictions.show), predictions.to_json)


@app.command()
def evaluate(
    name: opt.ModelName,
    data: Annotated[Path, typer.Option(metavar="D", help="A folder with a subfolder for each label, or a COCO file.")],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    no_compare: Annotated[bool, typer.Option("--no-compare", help="Leave out the release that served before.")] = False,
    as_json: opt.Json = False,
) -> None:
    """Measure a model's accuracy on labelled pictures, on the device."""
    from edgehaul.samples.labelled.dataset import LabelledData

    labelled = LabelledData(data)
    outcomes = Selection(device, group, everything, exclude).each_with_progress(
        lambda target, on_progress: target.evaluate(name, labelled, compare=not no_compare, on_progress=on_progress)
    )
    report(outcomes, as_json, one_by_one(evaluations.show))
