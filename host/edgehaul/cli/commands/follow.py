"""`follow` and `unfollow`."""

from dataclasses import asdict, replace
from typing import Annotated, Any

import typer

from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import following as follow_flags
from edgehaul.cli.flags import registry as registry_flags
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views import following as view
from edgehaul.common.parallel import Outcome
from edgehaul.device import Device
from edgehaul.registry.subscribe import subscription_for
from edgehaul.state.home import Home
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.messages import FAILED, REFUSED, Following

app = typer.Typer()
Tag = Annotated[str | None, typer.Argument(metavar="[oci://HOST/REPO:TAG]", help="A tag in an OCI registry.")]


@app.command()
def follow(
    address: Tag = None,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    interval: follow_flags.Interval = None,
    key: registry_flags.Keys = None,
    username: follow_flags.Username = None,
    password_stdin: follow_flags.PasswordStdin = False,
    plain_http: registry_flags.PlainHttp = False,
    registry_ca: registry_flags.RegistryCa = None,
    as_json: opt.Json = False,
) -> None:
    """Have devices track a registry's tag by themselves; with no address, list what they follow."""
    selection = Selection(device, group, everything, exclude, survey=address is None)
    options = follow_flags.given(address, interval, key, username, password_stdin, plain_http, registry_ca)
    if address is None:
        report(selection.each(Device.following), as_json, view.show_all, _listed)
        return
    # Bad options end here, and a credential helper is asked once for all devices.
    subscription = subscription_for(Home.from_environment(), address, **options)
    view.note_defaults([subscription], own_key=not key, own_login=username is None, recipient="Each device")
    options.update(username=subscription.login.username, password=subscription.login.password)
    outcomes = selection.each(lambda target: target.follow(address, **options))
    report([_judged(outcome, as_json) for outcome in outcomes], as_json, one_by_one(view.show_followed))


@app.command()
def unfollow(
    address: Tag = None,
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """Stop tracking a tag, or all of them. The models go on serving."""
    outcomes = Selection(device, group, everything, exclude).each(lambda target: target.unfollow(address))
    show = one_by_one(view.show_ended)
    report(outcomes, as_json, show, lambda ended: {"unfollowed": [status.address for status in ended]})


def _listed(statuses: list[Following]) -> dict[str, Any]:
    return {"following": [asdict(status) for status in statuses]}


def _judged(outcome: Outcome[Following], as_json: bool) -> Outcome[Following]:
    """A first poll that ends badly fails the command. A script still gets the state."""
    status = outcome.value
    if status is None or status.state not in (FAILED, REFUSED):
        return outcome
    hint = f"The device goes on following {status.address}, and serves what it served before."
    error = EdgehaulError(f"{status.state}: {status.detail}", hint=hint)
    return replace(outcome, value=status if as_json else None, error=error)
