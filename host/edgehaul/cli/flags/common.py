"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import candidates
from edgehaul.client.transfer.bandwidth import parse_rate
from edgehaul.samples import ImageOptions
from edgehaul_core.errors import UsageError

ModelFile = Annotated[Path, typer.Argument(metavar="FILE", help="A model file, or a Paddle folder.", readable=False)]
Params = Annotated[Path | None, typer.Option("--params", metavar="FILE", help="A Paddle model's parameter file.")]
ModelName = Annotated[
    str, typer.Argument(metavar="NAME", help="A model on the device.", autocompletion=candidates.models)
]
Devices = Annotated[
    list[str] | None,
    typer.Option("--device", "-d", metavar="D", help="A device; repeatable.", autocompletion=candidates.devices),
]
Groups = Annotated[
    list[str] | None,
    typer.Option("--group", "-g", metavar="G", help="The devices of a group.", autocompletion=candidates.groups),
]
All = Annotated[bool, typer.Option("--all", help="Every device in the inventory.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
AcceptHostKey = Annotated[
    bool, typer.Option("--accept-host-key", help="Trust an SSH host that is new. A changed key is still refused.")
]
Backend = Annotated[
    str | None,
    typer.Option(
        "--backend", metavar="B", help="The back end, if not the device's own.", autocompletion=candidates.backends
    ),
]
Inputs = Annotated[
    Path | None,
    typer.Option("--inputs", metavar="S", help="Samples: an .npz, .npy or picture file, or a folder of them."),
]
Tolerance = Annotated[
    float | None,
    typer.Option("--tolerance", metavar="X", help="The difference allowed, as a share of the largest expected value."),
]
Bwlimit = Annotated[
    str | None,
    typer.Option("--bwlimit", metavar="RATE", help="Send each device at most this: 500K, 2M, 10Mbit; bare, KiB/s."),
]
Mean = Annotated[str | None, typer.Option("--mean", metavar="M,...", help="Subtracted from an image's channels.")]
Std = Annotated[str | None, typer.Option("--std", metavar="S,...", help="Divides an image's channels, after --mean.")]
Bgr = Annotated[bool, typer.Option("--bgr", help="Give an image's channels as blue, green, red.")]


def image_options(mean: str | None, std: str | None, bgr: bool) -> ImageOptions:
    return ImageOptions(mean=_numbers("--mean", mean), std=_numbers("--std", std), bgr=bgr)


def bytes_per_s(bwlimit: str | None) -> float | None:
    return None if bwlimit is None else parse_rate(bwlimit)


def _numbers(flag: str, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(map(float, (text or "").replace(",", " ").split()))
    except ValueError as error:
        raise UsageError(
            f"{flag} is {text!r}", hint="Give one number, or one for each channel, with commas."
        ) from error
