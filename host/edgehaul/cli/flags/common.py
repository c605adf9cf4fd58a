"""Flags that several commands share. Every command imports this module, so it must not import the compiler."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import candidates
from edgehaul.cli.flags.options import Flags
from edgehaul.samples import ImageOptions

ModelFile = Annotated[Path, typer.Argument(metavar="FILE", help="A model file, or a model's folder.", readable=False)]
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
Exclude = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="D", help="Leave a device out; repeatable.", autocompletion=candidates.devices),
]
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
Images = Annotated[ImageOptions, Flags.of(ImageOptions)]
