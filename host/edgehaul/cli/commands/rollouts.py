"""`rollouts`, `rollback`, and a push that is a rollout."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags.options import Flags
from edgehaul.cli.progress import showing_progress
from edgehaul.cli.reporting import (
    Selection,
    entry_of,
    exit_code_for,
    one_by_one,
    report,
    summary_of_update,
    warn_of,
)
from edgehaul.cli.views.rollouts import show_remarks, show_rollout, show_rollouts
from edgehaul.deploy.deployment import warnings_of
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.fleet.rollouts.records import PENDING, has_switched
from edgehaul.fleet.rollouts.rollback import roll_back
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.options import options_of

if TYPE_CHECKING:
    from edgehaul.release.provider import ReleaseProvider

app = typer.Typer()

# Any of these flags makes a push a rollout, even with its default value. So the flags themselves have no defaults.
_OPTIONS = [replace(each, default=None) for each in options_of(RolloutOptions)]
GivenFlags = Annotated[dict[str, Any], Flags(_OPTIONS, dict)]


@app.command()
def rollouts(
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="One rollout's id, or `last`.")] = None,
    limit: Annotated[int, typer.Option(metavar="N", min=1, max=10_000, help="How many to list.")] = 20,
    abandon: Annotated[bool, typer.Option("--abandon", help="End an interrupted one where it stands.")] = False,
    as_json: opt.Json = False,
) -> None:
    """List this host's rollouts, or show one with its figures."""
    journal = RolloutStore(Home.from_environment())
    if id is None:
        if abandon:
            raise UsageError("--abandon needs a rollout's id", hint="`deploy rollouts` lists them.")
        recent = journal.recent(limit, lambda error: terminal.warn(error.message))
        return terminal.print_json({"rollouts": list(map(asdict, recent))}) if as_json else show_rollouts(recent)
    rollout = journal.abandon(id) if abandon else journal.get(id)
    if as_json:
        return terminal.print_json({"rollout": asdict(rollout)})
    show_rollout(rollout)
    return show_remarks(rollout)


@app.command()
def rollback(
    name: opt.ModelName,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    to: Annotated[int | None, typer.Option(metavar="VERSION", help="A version that `history` lists.")] = None,
    only: Annotated[bool, typer.Option("--only", help="Leave the models that switched with it.")] = False,
    as_json: opt.Json = False,
) -> None:
    """Serve the release that served before; repeated, go further back.

    Models that switched together return together. Of several devices, one that never got the others' release, or is
    back from it already, stays as it is.
    """
    from edgehaul.cli.views.deployments import show_deployment

    selection = Selection(device, group, everything, exclude)
    if to is None:
        outcomes = roll_back(selection.names, selection.open, name, only=only)
    else:
        outcomes = selection.each(lambda target: target.rollback(name, to=to, only=only))
    report(outcomes, as_json, one_by_one(show_deployment), warnings_of=warnings_of)


def roll_out_and_report(
    selection: Selection, providers: list["ReleaseProvider"], options: RolloutOptions, as_json: bool
) -> None:
    from edgehaul.fleet.rollouts.parts import RolloutPart
    from edgehaul.fleet.rollouts.runner import roll_out

    with ExitStack() as held, showing_progress() as display:
        devices = [held.enter_context(selection.open(name)) for name in selection.names]
        parts = [RolloutPart(provider, tuple(device.name for device in devices), options) for provider in providers]
        result = roll_out(devices, parts, Home.from_environment(), display.update)
    if as_json:
        entries = [entry_of(outcome, asdict) for outcome in result.outcomes]
        changed = [step.device for step in result.rollout.steps if has_switched(step)]
        pending = [step.device for step in result.rollout.steps if step.state == PENDING]
        summary = summary_of_update(result.rollout.state, changed, pending)
        terminal.print_json({"devices": entries, **summary, "rollout": asdict(result.rollout)})
    else:
        show_rollout(result.rollout)
    pairs = list(zip(result.outcomes, result.rollout.steps, strict=True))
    warn_of({outcome.device: warnings_of(outcome.value) if outcome.value else step.notes for outcome, step in pairs})
    for outcome, step in pairs:
        # The devices that were only held back are in the table.
        if outcome.error and step.error:
            terminal.complain(outcome.error, outcome.device)
    raise typer.Exit(exit_code_for([outcome.error for outcome in result.outcomes if outcome.error]))
