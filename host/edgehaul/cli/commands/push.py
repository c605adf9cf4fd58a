"""`push`."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from edgehaul.cli import options as opt
from edgehaul.cli.commands import rollouts
from edgehaul.cli.commands import tune as tuning_flags
from edgehaul.cli.compile_flags import with_compile_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.deployments import show_deployment
from edgehaul.compiling import CompileOptions
from edgehaul.deploying.options import PushOptions
from edgehaul.home import Home
from edgehaul.rollouts.options import RolloutOptions
from edgehaul.tuning.options import DEFAULT_TIME_LIMIT_S, TuneOptions
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import DEFAULT_LOAD_TIMEOUT_S, DEFAULT_RUN_TIMEOUT_S, RunOptions

app = typer.Typer()


def _calibrating_the_tuner(command: Callable[..., None]) -> Callable[..., None]:
    """With --tune, --calibration is the tuner's. The compiler would refuse it, having nothing to quantize."""

    @wraps(command)
    def call(**arguments: Any) -> None:
        command(**{**arguments, "calibration": None} if arguments["tune"] else arguments)

    return call


@app.command()
@_calibrating_the_tuner
@with_compile_flags
def push(
    context: typer.Context,
    file: opt.ModelFile,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    name: Annotated[str | None, typer.Option(metavar="N", help="The model's name; by default the file's stem.")] = None,
    backend: opt.Backend = None,
    inputs: opt.Inputs = None,
    expected: Annotated[Path | None, typer.Option(metavar="S", help="The outputs that --inputs must give.")] = None,
    source: Annotated[Path | None, typer.Option(metavar="ONNX", help="The model that FILE must agree with.")] = None,
    tolerance: opt.Tolerance = None,
    mean: opt.Mean = None,
    std: opt.Std = None,
    bgr: opt.Bgr = False,
    no_compile: Annotated[bool, typer.Option("--no-compile", help="Send the file as it is.")] = False,
    no_check: Annotated[bool, typer.Option("--no-check", help="Serve it without checking its outputs.")] = False,
    threads: Annotated[int | None, typer.Option(metavar="N", help="How many threads compute.")] = None,
    fp16: Annotated[bool | None, typer.Option(help="Let a GPU compute in float16.")] = None,
    fast_math: Annotated[bool | None, typer.Option(help="Allow bfloat16 or TF32 arithmetic.")] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Serve the fastest variant within the budget.")] = False,
    min_cosine: tuning_flags.MinCosine = None,
    min_top1: tuning_flags.MinTop1 = None,
    time_limit: tuning_flags.TimeLimit = DEFAULT_TIME_LIMIT_S,
    max_candidates: tuning_flags.MaxCandidates = None,
    tuner: Annotated[
        str | None, typer.Option(metavar="none|rapid|normal|exhaustive", help="How hard to search for GPU kernels.")
    ] = None,
    tuner_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Tuning results to start from; written if it is absent.")
    ] = None,
    run_timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help=f"Kill an inference after this long; {DEFAULT_RUN_TIMEOUT_S:g} by default.",
        ),
    ] = None,
    load_timeout: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS", help=f"Give up loading after this long; {DEFAULT_LOAD_TIMEOUT_S:g} by default."
        ),
    ] = None,
    params: opt.Params = None,
    bwlimit: opt.Bwlimit = None,
    canary: rollouts.Canary = None,
    batch: rollouts.Batch = None,
    max_slowdown: rollouts.MaxSlowdown = None,
    soak: rollouts.Soak = None,
    max_unreachable: rollouts.MaxUnreachable = None,
    *,
    compiling: CompileOptions,
    as_json: opt.Json = False,
) -> None:
    """Compile a model, send it, check it on the device, and serve it."""
    from edgehaul.deploying.shipment import Shipment

    selection = Selection(device, group, everything)
    tuning = TuneOptions(
        min_cosine=min_cosine, min_top1=min_top1, time_limit_s=time_limit, max_candidates=max_candidates
    )
    if tune:
        tuning = replace(tuning, min_snr_db=compiling.min_snr_db, calibration=context.params["calibration"])
        compiling = replace(compiling, min_snr_db=None)
    elif tuning != TuneOptions():
        raise UsageError("--min-cosine, --min-top1, --time-limit and --max-candidates need --tune")
    options = PushOptions(
        name=name,
        backend=backend,
        inputs=inputs,
        expected=expected,
        source=source,
        tolerance=tolerance,
        images=opt.image_options(mean, std, bgr),
        params=params,
        compile=compiling,
        as_is=no_compile,
        check=not no_check,
        run=RunOptions(run_timeout, load_timeout, threads, fp16, fast_math, tuner and tuner.strip().lower()),
        tuner_file=tuner_file,
        tune=tuning if tune else None,
        bwlimit=opt.bytes_per_s(bwlimit),
    )
    waves = {"canary": canary, "batch": batch, "max_unreachable": max_unreachable}
    gates = {"max_slowdown_percent": max_slowdown, "soak_s": soak}
    given: dict[str, Any] = {key: value for key, value in (waves | gates).items() if value is not None}
    with Shipment(file, options, Home.from_environment(), for_many=len(selection.names) > 1) as shipment:
        if given:
            return rollouts.roll_out_and_report(selection, shipment, RolloutOptions(**given), as_json)
        outcomes = selection.each_with_progress(lambda target, tell: target._deliver(shipment, tell))
    return report(outcomes, as_json, one_by_one(show_deployment))
