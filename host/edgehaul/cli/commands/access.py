"""`access grant|import|list|revoke|renew`, and `forward`."""

import threading
from contextlib import nullcontext
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.index import Group
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.device import Device, connector_for
from edgehaul.state.home import Home
from edgehaul.state.inventory import Inventory
from edgehaul_core.errors import UsageError

if TYPE_CHECKING:
    from edgehaul.client.pki.authority import Authority

app = typer.Typer()
access = typer.Typer(help="Decide who may manage devices over their direct port.", cls=Group)
app.add_typer(access, name="access")
Holder = Annotated[str, typer.Argument(metavar="NAME", help="A teammate or a job.")]


def _authority() -> "Authority":
    from edgehaul.client.pki.authority import Authority  # Importing cryptography would slow every other command.

    return Authority(Home.from_environment())


def _day(unix_s: float) -> str:
    return f"{datetime.fromtimestamp(unix_s):%Y-%m-%d}"


@app.command()
def forward(
    device: opt.Devices = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="For gRPC. By default, any free one.")] = 0,
    http_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="P", help="Also serve HTTP there; 0 is any free one.")
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Give inference clients a loopback endpoint for one device, until Ctrl-C."""
    if len(device or ()) != 1:
        raise UsageError("forward takes one device", hint="Pass --device D.")
    selection = Selection(device, None, False)
    with (
        selection.open(selection.names[0]) as target,
        target.forward(port) as endpoint,
        nullcontext() if http_port is None else target.forward_http(http_port) as http_endpoint,
    ):
        if as_json:
            entry = {"device": target.name, "ok": True, "endpoint": endpoint, "http_endpoint": http_endpoint}
            terminal.print_json({"devices": [entry]})
        else:
            terminal.say(f"{target.name}: gRPC inference at {endpoint}, until Ctrl-C")
            if http_endpoint:
                terminal.say(f"{target.name}: HTTP inference at http://{http_endpoint}, until Ctrl-C")
        try:
            threading.Event().wait()
        except KeyboardInterrupt:
            return


@access.command()
def grant(
    name: Holder,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.pem", help="Where to write the credentials.")],
    days: Annotated[int, typer.Option(metavar="N", help="How long they last.")] = 365,
    as_json: opt.Json = False,
) -> None:
    """Write credentials that manage every device of this host's authority."""
    granted = _authority().grant(name, output, days)
    if as_json:
        terminal.print_json({**asdict(granted), "output": str(output)})
    else:
        terminal.say(f"wrote {output}, valid until {_day(granted.expires_unix_s)}; it holds a private key", "bold")
        terminal.say("  its holder runs `deploy access import FILE`, or sets EDGEHAUL_CREDENTIALS=FILE")


@access.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `access grant` wrote.")], as_json: opt.Json = False
) -> None:
    """Keep credentials that another host has granted."""
    from edgehaul.client.pki.credentials import import_credentials

    name = import_credentials(Home.from_environment(), file).holder
    terminal.print_json({"name": name}) if as_json else terminal.say(f"imported the access of {name}")


@access.command("list")
def list_grants(as_json: opt.Json = False) -> None:
    """List the access that this host has granted."""
    grants = _authority().grants()
    if as_json:
        terminal.print_json({"grants": list(map(asdict, grants))})
    else:
        rows = [(g.name, _day(g.expires_unix_s), "revoked" if g.revoked else "granted") for g in grants]
        terminal.table(("NAME", "UNTIL", "STATE"), rows)


@access.command()
def revoke(name: Holder, as_json: opt.Json = False) -> None:
    """End someone's access, and on_progress every device that has a direct port. One that is away is told later."""
    _authority().revoke(name)
    selection = Selection(Inventory(Home.from_environment().devices).with_direct_port(), None, False, may_be_empty=True)

    def on_progress(target: Device) -> bool:
        connector_for(target).link().client.revoke(_authority().revoked_serials())
        return True

    outcomes = selection.each(on_progress)
    terminal.note(f"revoked {name}; a device that is not listed as told learns of it when this host next reaches it")
    report(outcomes, as_json, one_by_one(lambda device, _: terminal.say(f"{device}: told")), lambda _: {})


@access.command()
def renew(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    take_over: Annotated[bool, typer.Option("--take-over", help="Replace another host's authority.")] = False,
    as_json: opt.Json = False,
) -> None:
    """Give devices a fresh certificate over SSH, and set their ports as their files say."""

    def act(target: Device) -> str:
        return target.renew_access(take_over=take_over) or ""

    show = one_by_one(lambda name, at: terminal.say(f"{name}: {f'renewed, at {at}' if at else 'has no direct port'}"))
    report(Selection(device, group, everything, exclude).each(act), as_json, show, lambda at: {"address": at or None})
