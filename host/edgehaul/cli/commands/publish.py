"""`publish`, `promote` and `key`."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from edgehaul.cli import terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import registry as flags
from edgehaul.cli.flags import release
from edgehaul.cli.flags.options import with_flags
from edgehaul.cli.progress import showing_progress
from edgehaul.cli.views.publications import show_published
from edgehaul.release.options import RegistryAccess
from edgehaul.state.home import Home

app = typer.Typer()

Percent = Annotated[int, typer.Option(metavar="N", help="The percentage of followers that get the release.")]


@app.command()
@with_flags
def publish(
    file: opt.ModelFile,
    address: flags.Address,
    percent: Percent = 100,
    signing_key: flags.SigningKey = None,
    plain_http: flags.PlainHttp = False,
    registry_ca: flags.RegistryCa = None,
    *,
    options: release.Publish,
    as_json: opt.Json = False,
) -> None:
    """Compile a model, sign it, and upload it to a registry for devices that follow the tag."""
    from edgehaul.registry import api

    options = replace(options, registry=RegistryAccess(plain_http=plain_http, registry_ca=registry_ca))
    with showing_progress() as display:
        result = api.publish_with(file, address, options, percent, signing_key, partial(display.update, ""))
    show_published(result, as_json)


@app.command()
def promote(
    address: flags.Address,
    percent: Percent = 100,
    to: Annotated[str | None, typer.Option(metavar="TAG|oci://...", help="Copy the latest release there.")] = None,
    key: flags.Keys = None,
    signing_key: flags.SigningKey = None,
    plain_http: flags.PlainHttp = False,
    registry_ca: flags.RegistryCa = None,
    as_json: opt.Json = False,
) -> None:
    """Widen a staged release, cancel it with --percent 0, or copy it to another tag."""
    from edgehaul.registry import api

    with showing_progress() as display:
        result = api.promote(
            address,
            percent=percent,
            to=to,
            keys=key or (),
            signing_key=signing_key,
            plain_http=plain_http,
            registry_ca=registry_ca,
            on_progress=partial(display.update, ""),
        )
    show_published(result, as_json)


@app.command()
def key(signing_key: flags.SigningKey = None, as_json: opt.Json = False) -> None:
    """Print the public key with which devices verify this host's releases."""
    from edgehaul.registry.signing import public_key
    from edgehaul_core.pki.keys import fingerprint

    pem = public_key(Home.from_environment(), signing_key)
    if as_json:
        return terminal.print_json({"public_key": pem, "fingerprint": fingerprint(pem)})
    return typer.echo(pem, nl=False)
