"""`apply`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import release
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.progress import showing_progress
from edgehaul.cli.reporting import Selection, entry_of, exit_code_for, summary_of_update, warn_of
from edgehaul.cli.views import rollouts
from edgehaul.fleet.fleet_file import read_fleet_file, without
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory

app = typer.Typer()


@app.command()
@with_flags
def apply(
    file: Annotated[Path, typer.Argument(metavar="FLEET.toml", help="Which models run where.", readable=False)],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and change nothing.")] = False,
    prune: Annotated[bool, typer.Option("--prune", help="Remove other models from the file's devices.")] = False,
    exclude: opt.Exclude = None,
    *,
    limit: release.Bwlimit,
    reconnect: release.Reconnect,
    yes: opt.Yes = False,
    as_json: opt.Json = False,
) -> None:
    """Make devices run the models that a fleet file lists."""
    from edgehaul.cli.views import plans
    from edgehaul.fleet.apply import planned

    home = Home.from_environment()
    inventory = Inventory(home.devices)
    entries = without(read_fleet_file(file, inventory), inventory.spelled(exclude or []))
    with planned(entries, home, Selection(None, None, False, may_be_empty=True).open, prune, limit, reconnect) as plan:
        acts = plan.has_work and not dry_run
        if not as_json:
            plans.show_plan(plan.outcomes())
        for obstacle in plan.obstacles():
            terminal.warn(obstacle)
        if acts:
            if removals := plan.removals():
                terminal.confirm(plans.removal_question(removals), yes)
            with showing_progress() as display:
                plan.apply(display.update)
        outcomes = plan.outcomes()
    if as_json:
        summary = summary_of_update(None if dry_run else plan.state, plan.changed_devices(), plan.pending_devices())
        terminal.print_json({"devices": [entry_of(outcome, asdict) for outcome in outcomes], **summary})
    else:
        for rollout in plan.rollouts:
            rollouts.show_rollout(rollout)
        if acts:
            plans.show_result(outcomes)
        plans.show_errors(outcomes)
    warn_of({outcome.device: outcome.value.warnings for outcome in outcomes if outcome.value})
    raise typer.Exit(exit_code_for([outcome.error for outcome in outcomes if outcome.error]))
