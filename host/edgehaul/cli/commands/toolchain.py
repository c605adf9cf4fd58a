"""Commands on converters: `toolchain install`, `list` and `remove`."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.index import Group
from edgehaul.cli.progress import showing_progress
from edgehaul.toolchains import api
from edgehaul.toolchains.environment import ToolchainStatus
from edgehaul.toolchains.specs import TOOLCHAINS
from edgehaul_core.files import format_size

app = typer.Typer(
    name="toolchain",
    no_args_is_help=True,
    cls=Group,
    help="Manage the converters: for PyTorch and Paddle models, ncnn and Rockchip.",
)

Name = Annotated[
    str, typer.Argument(metavar="NAME", help=f"One of {', '.join(TOOLCHAINS)}.", autocompletion=lambda: [*TOOLCHAINS])
]


@app.command()
def install(name: Name, as_json: opt.Json = False) -> None:
    """Install a converter now, rather than on first use."""
    with showing_progress() as display:
        status = api.install_toolchain(name, on_progress=partial(display.update, ""))
    if as_json:
        terminal.print_json(asdict(status))
    else:
        terminal.say(f"the {name} toolchain is installed in {status.path}", "bold")
        terminal.say(f"  {format_size(status.size_bytes or 0)}; licence: {status.licence}")


@app.command("list")
def list_toolchains(as_json: opt.Json = False) -> None:
    """List the converters, and whether each is installed."""
    found = api.list_toolchains()
    if as_json:
        terminal.print_json({"toolchains": [asdict(status) for status in found]})
    else:
        rows = [(status.name, _state(status), status.purpose, status.licence) for status in found]
        terminal.table(("TOOLCHAIN", "STATE", "PURPOSE", "LICENCE"), rows)


@app.command()
def remove(name: Name, as_json: opt.Json = False) -> None:
    """Delete a converter from this host."""
    with showing_progress() as display:
        status = api.remove_toolchain(name, on_progress=partial(display.update, ""))
    if as_json:
        terminal.print_json(asdict(status))
    else:
        terminal.say(f"the {name} toolchain is removed")


def _state(status: ToolchainStatus) -> str:
    if status.size_bytes is None:
        return "on request" if status.on_request else "on first use"
    return f"{'installed' if status.installed else 'outdated'}, {format_size(status.size_bytes)}"
