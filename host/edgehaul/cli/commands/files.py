"""Commands on model files: `inspect`, `compile` and `convert`."""

from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import edgehaul
from edgehaul.cli import candidates, terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import release
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views import compilation, headers

app = typer.Typer()


@app.command()
@with_flags
def inspect(
    file: opt.ModelFile,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    backend: opt.Backend = None,
    *,
    params: release.Params,
    as_json: opt.Json = False,
) -> None:
    """Show what a model file is; with a device, as its runtime reports it."""
    if device or group or everything or backend:
        outcomes = Selection(device, group, everything, exclude).each(
            lambda target: target.inspect(file, backend=backend, params=params)
        )
        report(outcomes, as_json, one_by_one(headers.show_description))
    elif as_json:
        terminal.print_json(asdict(edgehaul.inspect(file, params=params)))
    else:
        headers.show_header(edgehaul.inspect(file, params=params))


@app.command("compile")
@with_flags
def compile_file(
    file: opt.ModelFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT", help="The result: .onnx, .ort, .ncnn, .om or .rknn.")
    ],
    device: Annotated[
        str | None,
        typer.Option(
            "--device",
            "-d",
            metavar="D",
            help="Take target, opset, CPU and chip from it.",
            autocompletion=candidates.devices,
        ),
    ] = None,
    *,
    compiling: release.Compile,
    record_tailoring_info: Annotated[
        bool, typer.Option("--record-tailoring-info", help="Also write what a reduced ONNX Runtime build needs.")
    ] = False,
    params: release.Params,
    inputs: release.Inputs,
    tolerance: release.Tolerance,
    images: opt.Images,
    task: release.Task,
    as_json: opt.Json = False,
) -> None:
    """Optimize a model, and compare the result with its source."""
    from edgehaul.cli.progress import showing_progress  # It loads Rich, which `--help` does without.

    opened = Selection([device], None, False).open(device) if device else nullcontext()
    with opened as target, showing_progress() as display:
        result = edgehaul.compile(
            file,
            output,
            compiling,
            device=target,
            inputs=inputs,
            tolerance=tolerance,
            images=images,
            params=params,
            record_tailoring_info=record_tailoring_info,
            on_progress=partial(display.update, ""),
            **task,
        )
    compilation.show(result, as_json)


@app.command()
@with_flags
def convert(
    model: Annotated[Path, typer.Option(metavar="IN", help="The model to convert.", readable=False)],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to write the result.")],
    opset: Annotated[int, typer.Option(metavar="N", help="The opset to convert to.")],
    infer_shapes: Annotated[
        bool, typer.Option("--infer_shapes", "--infer-shapes", help="Store the shapes that can be inferred.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Also show the result's header.")] = False,
    *,
    params: release.Params,
    inputs: release.Inputs,
    tolerance: release.Tolerance,
    images: opt.Images,
    as_json: opt.Json = False,
) -> None:
    """Change a model's opset and nothing else, and compare the result with its source."""
    result = edgehaul.convert(
        model,
        output,
        opset,
        infer_shapes=infer_shapes,
        inputs=inputs,
        tolerance=tolerance,
        images=images,
        params=params,
    )
    compilation.show(result, as_json)
    if verbose and not as_json:
        headers.show_header(edgehaul.inspect(output))
