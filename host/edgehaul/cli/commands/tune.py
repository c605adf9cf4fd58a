"""`tune`."""

from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import release
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.tuning import show_tuning
from edgehaul_core.errors import UsageError

app = typer.Typer()


@app.command()
@with_flags
def tune(
    file: opt.ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The tuned .onnx file.")],
    inputs: Annotated[
        Path | None, typer.Option(metavar="S", help="Real samples, pictures or arrays; by default some of --data.")
    ] = None,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    backend: opt.Backend = None,
    *,
    shapes: release.InputShapes,
    threads: Annotated[int | None, typer.Option(metavar="N", help="The number of threads; tuned by default.")] = None,
    options: release.Tune,
    images: opt.Images,
    task: release.Task,
    params: release.Params,
    as_json: opt.Json = False,
) -> None:
    """Find the fastest variant of a model that is still right, by measuring on the device."""
    selection = Selection(device, group, everything, exclude)
    if len(selection.names) > 1:
        raise UsageError(
            f"tune writes one file for one device, and {len(selection.names)} are named",
            hint="Name one, or use `deploy push --tune`, which tunes once for each kind of hardware.",
        )
    outcomes = selection.each_with_progress(
        lambda target, on_progress: target.tune(
            file,
            output,
            options,
            inputs=inputs,
            input_shapes=shapes,
            backend=backend,
            params=params,
            images=images,
            threads=threads,
            on_progress=on_progress,
            **task,
        )
    )
    report(outcomes, as_json, one_by_one(show_tuning))
