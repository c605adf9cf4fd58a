"""`tune`, and the flags that `push --tune` shares with it."""

from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags.compiling import InputShapes, parse_shapes
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.tuning import show_tuning
from edgehaul.release.tune_options import CAUTIOUS_SNR_DB, DEFAULT_TIME_LIMIT_S, TuneOptions
from edgehaul_core.errors import UsageError

app = typer.Typer()

MinCosine = Annotated[float | None, typer.Option(metavar="X", help="Tuning's budget as a cosine, such as 0.99.")]
MinTop1 = Annotated[float | None, typer.Option(metavar="X", help="Tuning's budget as top-1 agreement, such as 0.95.")]
TimeLimit = Annotated[
    float, typer.Option(metavar="SECONDS", help="Tuning starts no further candidate after this long.")
]
MaxCandidates = Annotated[int | None, typer.Option(metavar="N", help="Tuning tries no more candidates than this.")]


@app.command()
def tune(
    file: opt.ModelFile,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT", help="The tuned .onnx file.")],
    inputs: Annotated[
        Path, typer.Option(metavar="S", help="Real samples, on which accuracy is measured: pictures or arrays.")
    ],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    backend: opt.Backend = None,
    input_shape: InputShapes = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="How many threads compute; else tuned too.")] = None,
    min_snr_db: Annotated[
        float | None, typer.Option(metavar="X", help=f"The budget in dB; {CAUTIOUS_SNR_DB:g} if none is given.")
    ] = None,
    min_cosine: MinCosine = None,
    min_top1: MinTop1 = None,
    calibration: Annotated[
        Path | None, typer.Option(metavar="S", help="Samples that calibrate; by default every second of --inputs.")
    ] = None,
    time_limit: TimeLimit = DEFAULT_TIME_LIMIT_S,
    max_candidates: MaxCandidates = None,
    mean: opt.Mean = None,
    std: opt.Std = None,
    bgr: opt.Bgr = False,
    params: opt.Params = None,
    as_json: opt.Json = False,
) -> None:
    """Find the fastest variant of a model that is still right, by measuring on the device."""
    selection = Selection(device, group, everything)
    if len(selection.names) > 1:
        raise UsageError(
            f"tune writes one file for one device, and {len(selection.names)} are named",
            hint="Name one, or use `deploy push --tune`, which tunes once for each kind of hardware.",
        )
    options = TuneOptions(
        min_snr_db=min_snr_db,
        min_cosine=min_cosine,
        min_top1=min_top1,
        calibration=calibration,
        time_limit_s=time_limit,
        max_candidates=max_candidates,
    )
    images, shapes = opt.image_options(mean, std, bgr), parse_shapes(input_shape or [])
    outcomes = selection.each_with_progress(
        lambda target, tell: target.tune(
            file,
            output,
            options,
            inputs=inputs,
            input_shapes=shapes,
            backend=backend,
            params=params,
            images=images,
            threads=threads,
            on_progress=tell,
        )
    )
    report(outcomes, as_json, one_by_one(show_tuning))
