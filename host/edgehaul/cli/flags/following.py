"""The options that `follow` and `agent bundle` share."""

import getpass
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from edgehaul_core.errors import UsageError

Interval = Annotated[
    float | None, typer.Option("--interval", metavar="SECONDS", help="How often the device polls; by default 60.")
]
Username = Annotated[
    str | None, typer.Option("--username", metavar="U", help="The device's login, in place of your Docker login.")
]
PasswordStdin = Annotated[
    bool, typer.Option("--password-stdin", help="Read that login's password or token from standard input.")
]


def given(
    address: object,
    interval_s: float | None,
    keys: list[Path] | None,
    username: str | None,
    password_stdin: bool,
    plain_http: bool,
    registry_ca: Path | None,
) -> dict[str, Any]:
    """The flags that were given, as arguments of `Device.follow`. Raises UsageError if they lack an `address`."""
    values = {
        "interval_s": interval_s,
        "keys": keys or None,
        "username": username,
        "plain_http": plain_http or None,
        "registry_ca": registry_ca,
    }
    chosen = {name: value for name, value in values.items() if value is not None}
    if not address and (chosen or password_stdin):
        raise UsageError("these options need a tag to follow", hint="Name it as oci://HOST/REPO:TAG.")
    return {**chosen, "password": _password()} if password_stdin else chosen


def _password() -> str:
    return getpass.getpass() if sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
