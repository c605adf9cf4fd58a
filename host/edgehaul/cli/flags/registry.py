"""Options of the commands that reach a registry."""

from pathlib import Path
from typing import Annotated

import typer

Address = Annotated[str, typer.Argument(metavar="oci://HOST/REPO:TAG", help="A tag in an OCI registry.")]
PlainHttp = Annotated[bool, typer.Option("--plain-http", help="Reach the registry without TLS.")]
RegistryCa = Annotated[
    Path | None, typer.Option("--registry-ca", metavar="FILE", help="The CA certificate of the registry, as PEM.")
]
Keys = Annotated[
    list[Path] | None, typer.Option("--key", metavar="FILE", help="A publisher's public key to trust; repeatable.")
]
SigningKey = Annotated[
    Path | None, typer.Option("--signing-key", metavar="FILE", help="A private key, in place of this host's.")
]
