"""What devices follow."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from edgehaul.cli import terminal
from edgehaul_core.messages import UNREACHABLE, UPDATING, Following

if TYPE_CHECKING:
    from edgehaul_core.registry.subscription import Subscription

_OUTLOOK = {
    UNREACHABLE: "The device keeps trying.",
    UPDATING: "The device goes on by itself; `deploy follow` shows how far it is.",
}


def note_defaults(subscriptions: list[Subscription], *, own_key: bool, own_login: bool, recipient: str) -> None:
    """Say what is handed over that the user has not named."""
    if own_key and subscriptions:
        terminal.note(f"{recipient} gets this host's public key, so only releases signed here are taken.")
    for subscription in subscriptions:
        if own_login and subscription.login.username is not None:
            terminal.warn(
                f"{recipient} gets your Docker login ({subscription.login.username}) for {subscription.address}. "
                "Prefer a read-only token, with --username and --password-stdin."
            )


def show_followed(device: str, status: Following) -> None:
    terminal.say(f"{device}: follows {status.address}, every {status.interval_s:g} s", "bold")
    terminal.say(f"  {f'{status.model} is ' if status.model else ''}{status.state}: {status.detail}")
    if status.state in _OUTLOOK:
        terminal.say(f"  {_OUTLOOK[status.state]}")


def show_ended(device: str, ended: list[Following]) -> None:
    for status in ended:
        terminal.say(f"{device}: no longer follows {status.address}")
    if not ended:
        terminal.say(f"{device}: followed nothing")


def show_all(results: list[tuple[str, list[Following]]]) -> None:
    rows = [
        (device, status.address, status.model, status.state, _contact(status), status.detail)
        for device, statuses in results
        for status in statuses
    ]
    if rows:
        terminal.table(("DEVICE", "FOLLOWS", "MODEL", "STATE", "LAST CONTACT", "DETAIL"), rows)
    else:
        terminal.note("Nothing is followed. `deploy follow oci://HOST/REPO:TAG --device D` starts that.")


def _contact(status: Following) -> str | None:
    moment_s = status.last_contact_unix_s
    return None if moment_s is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment_s))
