"""`device add|list|remove`."""

from dataclasses import asdict
from typing import Annotated

import typer

from edgehaul.cli import options as opt
from edgehaul.cli import terminal
from edgehaul.cli.reporting import one_by_one, report
from edgehaul.cli.views import devices
from edgehaul.fleet.membership import remove_device
from edgehaul.fleet.parallel import Outcome, on_each
from edgehaul.home import Home
from edgehaul.inventory import LOCAL, Inventory
from edgehaul.inventory.device_file import config_from

app = typer.Typer(help="Keep the inventory of devices.", no_args_is_help=True)
DeviceName = Annotated[str, typer.Argument(metavar="NAME", help="The device's name.")]


@app.command()
def add(
    name: DeviceName,
    backend: Annotated[str, typer.Option(metavar="B", help="The default for pushes.")] = "cpu",
    group: Annotated[list[str] | None, typer.Option("--group", "-g", metavar="G", help="Repeatable.")] = None,
    soc: Annotated[str | None, typer.Option(metavar="CHIP", help="The chip that ascend-sim plays.")] = None,
    device_index: Annotated[int, typer.Option(metavar="N", help="Which GPU or NPU.")] = 0,
    as_json: opt.Json = False,
) -> None:
    """Add a device whose agent runs on this machine."""
    keys = {"backend": backend, "groups": group, "soc": soc, "device_index": device_index}
    config = config_from(name, {key: value for key, value in keys.items() if value is not None})
    path = Inventory(Home.from_environment().devices).add(config)
    show = one_by_one(lambda device, file: terminal.say(f"{device}: added as {file}"))
    report([Outcome(name, str(path))], as_json, show, lambda file: {"file": file})


@app.command("list")
def list_devices(as_json: opt.Json = False) -> None:
    """List the devices, without contacting them."""
    inventory = Inventory(Home.from_environment().devices)
    report(on_each(inventory.select([LOCAL], [], True), inventory.get), as_json, devices.show_configs, asdict)


@app.command()
def remove(name: DeviceName, yes: opt.Yes = False, as_json: opt.Json = False) -> None:
    """Take a device out of the inventory. One on this machine loses its models too."""
    home = Home.from_environment()
    path = Inventory(home.devices).path_of(name)
    terminal.confirm(f"Delete {path}, and any models that this machine stores for {name}?", yes)
    remove_device(home, name)
    show = one_by_one(lambda device, file: terminal.say(f"{device}: removed"))
    report([Outcome(name, str(path))], as_json, show, lambda file: {"file": file})
