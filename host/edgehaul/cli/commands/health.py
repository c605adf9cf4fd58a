"""Commands on a device as a whole: `status`, `logs` and `reset`."""

from dataclasses import asdict, replace
from typing import Annotated

import typer

from edgehaul.cli import options as opt
from edgehaul.cli import terminal
from edgehaul.cli.reporting import Selection, report
from edgehaul.cli.views import devices, releases
from edgehaul.device import Device
from edgehaul.fleet.parallel import Outcome
from edgehaul.fleet.status import DeviceStatus
from edgehaul_core.errors import NotServingError, UnreachableError
from edgehaul_core.reports import FAILED, UNREACHABLE, ModelStatus

app = typer.Typer()


@app.command()
def status(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    as_json: opt.Json = False,
) -> None:
    """Show how devices are; by default all."""
    outcomes = Selection(device, group, everything, survey=True).each(Device.status, start_unnamed=False)
    if not outcomes:
        terminal.note("There are no devices yet. `deploy device add` adds one, and `local` is this machine.")
    report(list(map(_failing_if_unreachable, outcomes)), as_json, devices.show_statuses)


@app.command()
def logs(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Only the lines about this model.")] = None,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, metavar="N", help="How many of the newest.")] = 100,
    as_json: opt.Json = False,
) -> None:
    """Show the log of the agent and its workers."""
    outcomes = Selection(device, group, everything).each(lambda target: target.logs(name, lines=lines))
    report(outcomes, as_json, devices.show_logs, lambda found: {"lines": list(map(asdict, found))})


@app.command()
def reset(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    as_json: opt.Json = False,
) -> None:
    """End every worker, reset the device, and load the active releases again."""
    outcomes = Selection(device, group, everything).each(Device.reset)
    report(list(map(_failing_if_not_loaded, outcomes)), as_json, releases.show_models, releases.models_to_json)


def _failing_if_unreachable(outcome: Outcome[DeviceStatus]) -> Outcome[DeviceStatus]:
    if outcome.value is None or outcome.value.state != UNREACHABLE:
        return outcome
    return replace(outcome, error=UnreachableError("; ".join(outcome.value.reasons)))


def _failing_if_not_loaded(outcome: Outcome[list[ModelStatus]]) -> Outcome[list[ModelStatus]]:
    failures = [f"{model.name}: {model.last_failure}" for model in outcome.value or () if model.state == FAILED]
    return replace(outcome, error=NotServingError("; ".join(failures))) if failures else outcome
