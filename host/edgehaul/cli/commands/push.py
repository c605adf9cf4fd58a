"""`push`."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Annotated, Any

import typer

from edgehaul.cli.commands import rollouts
from edgehaul.cli.commands import tune as tuning_flags
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import registry as registry_flags
from edgehaul.cli.flags.release import with_release_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.deployments import show_deployment
from edgehaul.releasing.options import PushOptions, RegistryAccess
from edgehaul.rollouts.options import RolloutOptions
from edgehaul.state.home import Home
from edgehaul.tuning.options import DEFAULT_TIME_LIMIT_S, TuneOptions
from edgehaul_core.errors import UsageError

app = typer.Typer()


def _calibrating_the_tuner(command: Callable[..., None]) -> Callable[..., None]:
    """With --tune, --calibration is the tuner's. The compiler would refuse it, having nothing to quantize."""

    @wraps(command)
    def call(**arguments: Any) -> None:
        command(**{**arguments, "calibration": None} if arguments["tune"] else arguments)

    return call


@app.command()
@_calibrating_the_tuner
@with_release_flags
def push(
    context: typer.Context,
    file: Annotated[str, typer.Argument(metavar="FILE", help="A model file, a Paddle folder, or oci://HOST/REPO:TAG.")],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    *,
    release: PushOptions,
    tune: Annotated[bool, typer.Option("--tune", help="Serve the fastest variant within the budget.")] = False,
    min_cosine: tuning_flags.MinCosine = None,
    min_top1: tuning_flags.MinTop1 = None,
    time_limit: tuning_flags.TimeLimit = DEFAULT_TIME_LIMIT_S,
    max_candidates: tuning_flags.MaxCandidates = None,
    bwlimit: opt.Bwlimit = None,
    canary: rollouts.Canary = None,
    batch: rollouts.Batch = None,
    max_slowdown: rollouts.MaxSlowdown = None,
    soak: rollouts.Soak = None,
    max_unreachable: rollouts.MaxUnreachable = None,
    key: registry_flags.Keys = None,
    plain_http: registry_flags.PlainHttp = False,
    registry_ca: registry_flags.RegistryCa = None,
    as_json: opt.Json = False,
) -> None:
    """Compile a model, send it, check it on the device, and serve it."""
    from edgehaul.releasing.shipment import shipment_of

    selection = Selection(device, group, everything)
    tuning = TuneOptions(
        min_cosine=min_cosine, min_top1=min_top1, time_limit_s=time_limit, max_candidates=max_candidates
    )
    if tune:
        tuning = replace(tuning, min_snr_db=release.compile.min_snr_db, calibration=context.params["calibration"])
        release = replace(release, compile=replace(release.compile, min_snr_db=None), tune=tuning)
    elif tuning != TuneOptions():
        raise UsageError("--min-cosine, --min-top1, --time-limit and --max-candidates need --tune")
    options = replace(release, bwlimit=opt.bytes_per_s(bwlimit))
    access = RegistryAccess(key or (), plain_http, registry_ca)
    waves = {"canary": canary, "batch": batch, "max_unreachable": max_unreachable}
    gates = {"max_slowdown_percent": max_slowdown, "soak_s": soak}
    given: dict[str, Any] = {key: value for key, value in (waves | gates).items() if value is not None}
    with shipment_of(file, options, access, Home.from_environment(), for_many=len(selection.names) > 1) as shipment:
        if given:
            return rollouts.roll_out_and_report(selection, shipment, RolloutOptions(**given), as_json)
        outcomes = selection.each_with_progress(lambda target, tell: target._deliver(shipment, tell))
    return report(outcomes, as_json, one_by_one(show_deployment))
