"""`push`."""

from typing import Annotated

import typer

from edgehaul.cli.commands import rollouts
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import release
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views.deployments import show_deployment
from edgehaul.deploy.deployment import warnings_of
from edgehaul.device import connector_for
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.state.home import Home

app = typer.Typer()


@app.command()
@with_flags
def push(
    file: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="A model file, its folder, or oci://HOST/REPO:TAG. Several switch together."
        ),
    ],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    *,
    options: release.Push,
    given: rollouts.GivenFlags,
    as_json: opt.Json = False,
) -> None:
    """Compile a model, send it, check it on the device, and serve it."""
    from edgehaul.deploy import push as pushing
    from edgehaul.deploy.providers import open_releases

    selection = Selection(device, group, everything, exclude)
    with open_releases(file, options, Home.from_environment(), for_many=len(selection.names) > 1) as providers:
        if given:
            return rollouts.roll_out_and_report(selection, providers, RolloutOptions(**given), as_json)
        outcomes = selection.each_with_progress(
            lambda target, on_progress: pushing.push(connector_for(target), providers, on_progress)
        )
    return report(outcomes, as_json, one_by_one(show_deployment), warnings_of=warnings_of)
