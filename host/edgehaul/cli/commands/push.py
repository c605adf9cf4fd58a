"""`push`."""

from typing import Annotated, Any

import typer

from edgehaul.cli.commands import rollouts
from edgehaul.cli.commands import tune as tuning_flags
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import registry as registry_flags
from edgehaul.cli.flags.release import with_release_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.deployments import show_deployment
from edgehaul.device import connector_for
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.release.keywords import from_flags
from edgehaul.release.tune_options import DEFAULT_TIME_LIMIT_S, TuneOptions
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError

app = typer.Typer()


@app.command()
@with_release_flags
def push(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A model file, a Paddle folder, or oci://HOST/REPO:TAG.")],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    *,
    release: dict[str, Any],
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
    from edgehaul.deploy import push as pushing
    from edgehaul.deploy.providers import open_release
    from edgehaul.release.device_context import DeviceContext

    selection = Selection(device, group, everything)
    tuning: dict[str, Any] = {"min_cosine": min_cosine, "min_top1": min_top1}
    tuning |= {"time_limit_s": time_limit, "max_candidates": max_candidates}
    if not tune and TuneOptions(**tuning) != TuneOptions():
        raise UsageError("--min-cosine, --min-top1, --time-limit and --max-candidates need --tune")
    registry = {"keys": key or (), "plain_http": plain_http, "registry_ca": registry_ca}
    options = from_flags(release | tuning | registry | {"tune": tune, "bwlimit_bytes_per_s": opt.bytes_per_s(bwlimit)})
    waves = {"canary": canary, "batch": batch, "max_unreachable": max_unreachable}
    gates = {"max_slowdown_percent": max_slowdown, "soak_s": soak}
    given: dict[str, Any] = {key: value for key, value in (waves | gates).items() if value is not None}
    with open_release(file, options, Home.from_environment(), for_many=len(selection.names) > 1) as provider:
        if given:
            return rollouts.roll_out_and_report(selection, provider, RolloutOptions(**given), as_json)
        outcomes = selection.each_with_progress(
            lambda target, tell: pushing.push(DeviceContext.of(connector_for(target)), provider, tell)
        )
    return report(outcomes, as_json, one_by_one(show_deployment))
