"""`device add|list|remove`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import candidates, terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.index import Group
from edgehaul.cli.progress import showing_progress
from edgehaul.cli.prompts import TerminalPrompts
from edgehaul.cli.reporting import one_by_one, report
from edgehaul.cli.views import devices
from edgehaul.common.choices import backend_named
from edgehaul.common.parallel import Outcome, on_each
from edgehaul.install.membership import add_device, remove_device
from edgehaul.state.home import Home
from edgehaul.state.inventory import LOCAL, Inventory
from edgehaul.state.inventory.device_file import config_from

app = typer.Typer(name="device", help="Keep the inventory of devices.", no_args_is_help=True, cls=Group)
DeviceName = Annotated[str, typer.Argument(metavar="NAME", help="The device's name.")]
KnownDevice = Annotated[str, typer.Argument(metavar="NAME", help="A device.", autocompletion=candidates.devices)]


@app.command()
def add(
    name: DeviceName,
    ssh: Annotated[str | None, typer.Argument(metavar="[SSH_TARGET]", help="user@host[:port], or an SSH Host.")] = None,
    ssh_config: Annotated[str | None, typer.Option(metavar="F", help="In place of ~/.ssh/config.")] = None,
    transport: Annotated[str, typer.Option(metavar="auto|direct|ssh", help="How commands reach it.")] = "auto",
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Its direct port, if not SSH's host.")
    ] = None,
    inference_address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Also offer gRPC inference there, to anybody, in plain text."),
    ] = None,
    http_address: Annotated[str | None, typer.Option(metavar="HOST:PORT", help="The same, over HTTP.")] = None,
    python: Annotated[str, typer.Option(metavar="PATH", help="The interpreter that runs the agent.")] = "python3",
    backend: Annotated[
        str,
        typer.Option(
            metavar="B", help="The default for pushes. Its runtime is installed.", autocompletion=candidates.backends
        ),
    ] = "cpu",
    group: Annotated[
        list[str] | None,
        typer.Option(
            "--group", "-g", metavar="G", help="A group that it joins; repeatable.", autocompletion=candidates.groups
        ),
    ] = None,
    soc: Annotated[
        str | None, typer.Option(metavar="CHIP", help="The chip that a simulator plays, such as Ascend310B4 or rk3588.")
    ] = None,
    device_index: Annotated[int, typer.Option(metavar="N", help="Which GPU or NPU; for rknn, the core mask.")] = 0,
    accept_host_key: opt.AcceptHostKey = False,
    as_json: opt.Json = False,
) -> None:
    """Add a device, and install its agent over SSH. With no target or address, it is on this machine."""
    keys = {"ssh": ssh, "ssh_config": ssh_config, "transport": transport, "address": address, "python": python}
    ports = {"inference_address": inference_address, "http_address": http_address}
    more = {"backend": backend_named(backend), "groups": group, "soc": soc, "device_index": device_index}
    given = {key: value for key, value in {**keys, **ports, **more}.items() if value is not None}
    config, prompts = config_from(name, given, Path.cwd()), TerminalPrompts(accept_host_key=accept_host_key)
    with showing_progress() as display:
        on_progress = partial(display.update, name)
        outcomes = on_each([name], lambda _: add_device(Home.from_environment(), config, prompts, on_progress))
    report(outcomes, as_json, one_by_one(devices.show_added), devices.added_to_json)


@app.command("list")
def list_devices(as_json: opt.Json = False) -> None:
    """List the devices, without contacting them."""
    inventory = Inventory(Home.from_environment().devices)
    report(
        on_each(inventory.select([LOCAL], [], True), inventory.get),
        as_json,
        devices.show_configs,
        devices.config_to_json,
    )


@app.command()
def remove(name: KnownDevice, yes: opt.Yes = False, as_json: opt.Json = False) -> None:
    """Take a device out of the inventory. A remote one goes on serving; one on this machine loses its models."""
    home = Home.from_environment()
    path = Inventory(home.devices).path_of(name)
    terminal.confirm(f"Delete {path}, and any models that this machine stores for {name}?", yes)
    remove_device(home, name)
    show = one_by_one(lambda device, file: terminal.say(f"{device}: removed"))
    report([Outcome(name, str(path))], as_json, show, lambda file: {"file": file})
