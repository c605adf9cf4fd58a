"""Commands that build example networks: `example vdsr`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.index import Group
from edgehaul.cli.views import compilation
from edgehaul_core.files import format_size

app = typer.Typer(name="example", no_args_is_help=True, cls=Group, help="Build an example network.")


@app.command()
def vdsr(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="Where to write the ONNX file.")],
    weights: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="conv0_w.npy to conv18_w.npy, conv20_w.npy, and _b files; else random ones."),
    ] = None,
    weights_layout: Annotated[str, typer.Option(metavar="oihw|ohwi|hwio", help="The weight files' axes.")] = "oihw",
    image_width: Annotated[int | None, typer.Option(metavar="N", help="Free by default; Arm's is 192.")] = None,
    image_height: Annotated[int | None, typer.Option(metavar="N", help="Free by default; Arm's is 192.")] = None,
    batch: Annotated[int, typer.Option(metavar="N", help="Pictures in one inference.")] = 1,
    layout: Annotated[str, typer.Option(metavar="nchw|nhwc", help="The axes of x and y.")] = "nchw",
    data_type: Annotated[
        str, typer.Option("--type", metavar="f32|f16|qasymm8", help="What it computes in; x and y stay float32.")
    ] = "f32",
    final_relu: Annotated[
        bool, typer.Option("--final-relu", help="Put a ReLU after the last convolution, as Arm's graph does.")
    ] = False,
    calibration: Annotated[
        Path | None, typer.Option(metavar="S", help="Samples for qasymm8; else generated pictures.")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Build VDSR, which sharpens the luma of an enlarged picture."""
    from edgehaul.tools.examples import VdsrOptions, build_vdsr

    options = VdsrOptions(
        weights=weights,
        weights_layout=weights_layout,
        image_width=image_width,
        image_height=image_height,
        batch=batch,
        layout=layout,
        type=data_type,
        final_relu=final_relu,
        calibration=calibration,
    )
    report = build_vdsr(output, options)
    for warning in report.warnings:
        terminal.warn(warning)
    if as_json:
        terminal.print_json(asdict(report))
        return
    if report.compilation:
        compilation.show(report.compilation, as_json=False)
    else:
        terminal.say(f"wrote {report.output}: {format_size(report.size_bytes)}", "bold")
    terminal.say(f"  x and y are [{', '.join(map(str, report.shape))}]; it computes in {report.type}")
