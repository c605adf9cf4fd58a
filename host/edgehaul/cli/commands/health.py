"""Commands on a device as a whole: `status`, `logs` and `reset`."""

from contextlib import suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from edgehaul.cli import candidates, terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import prometheus as prom
from edgehaul.cli.reporting import Selection, exit_code_for, report
from edgehaul.cli.views import devices, releases, watching
from edgehaul.cli.views.status import show_fleet
from edgehaul.client.status import DeviceStatus
from edgehaul.common.parallel import Outcome
from edgehaul.device import Device
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot, worst_first
from edgehaul_core.errors import EdgehaulError, NotFoundError, NotServingError, UnreachableError
from edgehaul_core.messages import FAILED, UNREACHABLE, ModelStatus

if TYPE_CHECKING:
    from edgehaul.fleet.monitoring.monitor import HealthSource

app = typer.Typer()


@app.command()
def status(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it live until Ctrl-C.")] = False,
    interval_s: Annotated[
        float | None,
        typer.Option("--interval", min=0.1, metavar="SECONDS", help="Between polls of --watch: 2, or Prometheus's 15."),
    ] = None,
    prometheus: prom.Url = None,
    token_file: prom.TokenFile = None,
    lost_after_s: prom.LostAfter = None,
    as_json: opt.Json = False,
) -> None:
    """Show how devices are, worst first; by default all."""
    if source := prom.source_of(prometheus, token_file, lost_after_s, device, group, everything, exclude):
        if watch:
            _watch(source, interval_s or prom.INTERVAL_S, as_json)
        else:
            _read_once(source, as_json)
        return
    selection = Selection(device, group, everything, exclude, survey=True)
    if not (selection.names or exclude):
        terminal.note("There are no devices yet. `deploy device add` adds one, and `local` is this machine.")
    if watch:
        _watch(selection.source(), interval_s or 2.0, as_json)
        return

    def show(results: list[tuple[str, DeviceStatus]]) -> None:
        show_fleet([_snapshot(selection, name, found) for name, found in results])

    # All at once, so that dead devices share one time-out.
    outcomes = selection.each(Device.status, start_unnamed=False, at_once=len(selection.names))
    report(list(map(_as_state_and_error, outcomes)), as_json, show)


@app.command()
def logs(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="Only the lines about this model.", autocompletion=candidates.models),
    ] = None,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, metavar="N", help="How many of the newest.")] = 100,
    as_json: opt.Json = False,
) -> None:
    """Show the log of the agent and its workers."""
    outcomes = Selection(device, group, everything, exclude).each(lambda target: target.logs(name, lines=lines))
    report(outcomes, as_json, devices.show_logs, lambda found: {"lines": list(map(asdict, found))})


@app.command()
def reset(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """End every worker, reset the device, and load the active releases again."""
    outcomes = Selection(device, group, everything, exclude).each(Device.reset)
    report(list(map(_failing_if_not_loaded, outcomes)), as_json, releases.show_models, releases.models_to_json)


def _watch(source: "HealthSource", interval_s: float, as_json: bool) -> None:
    from edgehaul.fleet.monitoring.monitor import Monitor

    with suppress(KeyboardInterrupt), Monitor(source, interval_s=interval_s) as monitor:
        # The first round may ask for a password, which the table would draw over.
        if source.origin or monitor.snapshots():
            terminal.note(f"Asking {source.origin or 'each device'} once...")
        monitor.wait_for_first_round()
        watching.watch(monitor, as_json)


def _read_once(source: "HealthSource", as_json: bool) -> None:
    source.refresh()
    snapshots = worst_first(source.snapshots())
    if not snapshots:
        raise NotFoundError(f"{source.origin} has no series of any device", hint="Let it scrape agents, or them write.")
    if as_json:
        terminal.print_json({"devices": list(map(watching.entry_of, snapshots))})
    else:
        show_fleet(snapshots)
    raise typer.Exit(exit_code_for([UnreachableError(seen.name) for seen in snapshots if not seen.answer]))


def _snapshot(selection: Selection, name: str, status: DeviceStatus) -> DeviceSnapshot:
    snapshot = DeviceSnapshot(name, status=status, last_good=status)
    with suppress(EdgehaulError):  # A broken file is the row's reason already.
        snapshot = replace(snapshot, backend=selection.backend_of(name))
    return snapshot


def _as_state_and_error(outcome: Outcome[DeviceStatus]) -> Outcome[DeviceStatus]:
    """A device that cannot be asked gets a row, and fails the command. A mistyped name gets no row."""
    if outcome.error and not isinstance(outcome.error, NotFoundError):
        return replace(outcome, value=DeviceStatus(UNREACHABLE, (str(outcome.error),)))
    if outcome.value is None or outcome.value.state != UNREACHABLE:
        return outcome
    return replace(outcome, error=UnreachableError("; ".join(outcome.value.reasons)))


def _failing_if_not_loaded(outcome: Outcome[list[ModelStatus]]) -> Outcome[list[ModelStatus]]:
    failures = [f"{model.name}: {model.last_failure}" for model in outcome.value or () if model.state == FAILED]
    return replace(outcome, error=NotServingError("; ".join(failures))) if failures else outcome
