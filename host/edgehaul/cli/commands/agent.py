"""`agent stop`."""

import typer

from edgehaul.cli import options as opt
from edgehaul.cli import terminal
from edgehaul.cli.reporting import Selection, one_by_one, report

app = typer.Typer(help="Manage the agent that runs on a device.", no_args_is_help=True)


@app.command()
def stop(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    as_json: opt.Json = False,
) -> None:
    """End the agent and its workers. It serves the same models when it starts again."""
    selection = Selection(device, group, everything, survey=everything)
    outcomes = selection.each(lambda target: target.stop_agent() is not None)
    show = one_by_one(lambda name, ran: terminal.say(f"{name}: {'stopped' if ran else 'no agent was running'}"))
    report(outcomes, as_json, show, lambda ran: {"stopped": ran})
