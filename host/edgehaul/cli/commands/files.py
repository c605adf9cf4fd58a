"""Commands on model files: `inspect` and `compile`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import edgehaul
from edgehaul.cli import options as opt
from edgehaul.cli import terminal
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views import compilation, headers

app = typer.Typer()


@app.command()
def inspect(
    file: opt.ModelFile,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    backend: opt.Backend = None,
    as_json: opt.Json = False,
) -> None:
    """Show what a model file is; with a device, as its runtime reports it."""
    if device or group or everything or backend:
        outcomes = Selection(device, group, everything).each(lambda target: target.inspect(file, backend=backend))
        report(outcomes, as_json, one_by_one(headers.show_description))
    elif as_json:
        terminal.print_json(asdict(edgehaul.inspect(file)))
    else:
        headers.show_header(edgehaul.inspect(file))


@app.command("compile")
def compile_file(
    file: opt.ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to write the result.")],
    inputs: opt.Inputs = None,
    tolerance: opt.Tolerance = None,
    mean: opt.Mean = None,
    std: opt.Std = None,
    bgr: opt.Bgr = False,
    as_json: opt.Json = False,
) -> None:
    """Optimize an ONNX model, and compare the result with its source."""
    result = edgehaul.compile(
        file, output, inputs=inputs, tolerance=tolerance, images=opt.image_options(mean, std, bgr)
    )
    compilation.show(result, as_json)
