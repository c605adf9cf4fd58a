"""`capture`."""

from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.device import Device

app = typer.Typer()


class Captured(NamedTuple):
    files: list[Path]
    warnings: list[str]


@app.command()
def capture(
    name: opt.ModelName,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to save them; of several devices, FOLDER.D.")
    ],
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    count: Annotated[
        int | None, typer.Option(metavar="N", help="How many to save; by default those that the device keeps.")
    ] = None,
    wait: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for more than the device keeps.")
    ] = 30.0,
    as_json: opt.Json = False,
) -> None:
    """Save live requests as samples, fit for --inputs and --calibration."""
    selection = Selection(device, group, everything, exclude)

    def save(target: Device) -> Captured:
        files = target.capture(name, selection.own_path(output, target.name) or output, count=count, wait_s=wait)
        few = f"only {len(files)} of {count} distinct requests came within {wait:g} s; see --wait"
        return Captured(files, [few] * (len(files) < (count or 0)))

    def show(device: str, done: Captured) -> None:
        requests = f"{len(done.files)} live request{'s' * (len(done.files) != 1)}"
        terminal.say(f"{device}: saved {requests} of {name} in {done.files[0].parent}")

    def to_json(done: Captured) -> dict[str, object]:
        return {"model": name, "files": list(map(str, done.files)), "warnings": done.warnings}

    report(selection.each(save), as_json, one_by_one(show), to_json, warnings_of=lambda done: done.warnings)
