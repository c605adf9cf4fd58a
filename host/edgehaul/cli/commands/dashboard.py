"""`dashboard`."""

import threading
from contextlib import suppress
from typing import Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import prometheus as prom
from edgehaul.cli.reporting import Selection
from edgehaul.state.home import Home
from edgehaul_core.http_common import is_loopback

app = typer.Typer()


@app.command()
def dashboard(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="P", help="0 is any free port.")] = 8470,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(metavar="T", envvar="EDGEHAUL_DASHBOARD_TOKEN", help="What browsers and Prometheus must give."),
    ] = None,
    webhook: Annotated[
        str | None, typer.Option(metavar="URL", envvar="EDGEHAUL_WEBHOOK", help="Post each event there, as JSON.")
    ] = None,
    interval_s: Annotated[
        float | None,
        typer.Option("--interval", min=0.1, metavar="SECONDS", help="Between polls: 5, or with --prometheus 15."),
    ] = None,
    prometheus: prom.Url = None,
    token_file: prom.TokenFile = None,
    lost_after_s: prom.LostAfter = None,
    as_json: opt.Json = False,
) -> None:
    """Show devices in a browser, live, until Ctrl-C; by default all. It only reads."""
    from edgehaul.fleet.dashboard import server
    from edgehaul.fleet.dashboard.access import Access

    access = Access(host.strip("[]"), token)
    source = prom.source_of(prometheus, token_file, lost_after_s, device, group, everything, exclude)
    interval_s = interval_s or (prom.INTERVAL_S if source else 5.0)
    source, home = (
        source or Selection(device, group, everything, exclude, survey=True).source(),
        Home.from_environment(),
    )
    with (
        suppress(KeyboardInterrupt),
        server.dashboard(home, source, interval_s, access=access, port=port, webhook_url=webhook) as url,
    ):
        if as_json:
            terminal.print_json({"url": url})
        else:
            terminal.say(f"The dashboard is at {url}", "bold")
        if token:
            terminal.note("A browser asks for a name and a password: give any name, and the token.")
        if not is_loopback(access.host):
            terminal.warn("this is plain HTTP: on a network that you do not trust, use an SSH tunnel or a TLS proxy")
        threading.Event().wait()
