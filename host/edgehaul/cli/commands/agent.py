"""`agent install|stop|uninstall|bundle`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from edgehaul.cli import candidates, terminal
from edgehaul.cli.flags import common as opt
from edgehaul.cli.flags import following as follow_flags
from edgehaul.cli.flags import registry as registry_flags
from edgehaul.cli.index import Group
from edgehaul.cli.reporting import Selection, one_by_one, report
from edgehaul.cli.views import devices, following
from edgehaul.common.choices import backend_named
from edgehaul.device import Device
from edgehaul.install.archives import TOP
from edgehaul.install.installer import write_bundle
from edgehaul.install.libraries import PROVIDERS
from edgehaul.install.platforms import WHEEL_MACHINES, Platform
from edgehaul.state.home import Home
from edgehaul_core.errors import UsageError
from edgehaul_core.files import format_size
from edgehaul_core.suggestions import chosen_from

app = typer.Typer(name="agent", help="Manage the agent that runs on a device.", no_args_is_help=True, cls=Group)
Backends = Annotated[
    list[str] | None,
    typer.Option(
        "--backend",
        metavar="B",
        help="Also bring this back end's runtime; repeatable.",
        autocompletion=candidates.backends,
    ),
]


@app.command()
def install(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    backend: Backends = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Fetch and send the newest libraries.")] = False,
    accept_host_key: opt.AcceptHostKey = False,
    as_json: opt.Json = False,
) -> None:
    """Install or upgrade the agent, and restart it. A failed upgrade is undone."""
    backends = [backend_named(name) for name in backend or ()]
    selection = Selection(device, group, everything, exclude, accept_host_key=accept_host_key)
    outcomes = selection.each_with_progress(
        lambda target, on_progress: target.install_agent(backends=backends, refresh=refresh, on_progress=on_progress)
    )
    report(outcomes, as_json, one_by_one(devices.show_installed))


@app.command()
def stop(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    as_json: opt.Json = False,
) -> None:
    """End the agent and its workers. It serves the same models when it starts again."""
    selection = Selection(device, group, everything, exclude, survey=everything)
    outcomes = selection.each(lambda target: target.stop_agent() is not None)
    show = one_by_one(lambda name, ran: terminal.say(f"{name}: {'stopped' if ran else 'no agent was running'}"))
    report(outcomes, as_json, show, lambda ran: {"stopped": ran})


@app.command()
def uninstall(
    device: opt.Devices = None,
    group: opt.Groups = None,
    everything: opt.All = False,
    exclude: opt.Exclude = None,
    yes: opt.Yes = False,
    as_json: opt.Json = False,
) -> None:
    """Remove the agent, its service and all its models from the device."""
    selection = Selection(device, group, everything, exclude)
    terminal.confirm(f"Remove the agent and all its models from {', '.join(selection.names)}?", yes)
    show = one_by_one(lambda name, was: terminal.say(f"{name}: {'uninstalled' if was else 'no agent was installed'}"))
    report(selection.each(Device.uninstall_agent), as_json, show, lambda was: {"uninstalled": was})


@app.command()
def bundle(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.tar.gz", help="Where to write it.")] = Path(
        f"{TOP}.tar.gz"
    ),
    machine: Annotated[str, typer.Option(metavar="ARCH", help="aarch64 or x86_64.")] = "aarch64",
    python: Annotated[str, typer.Option(metavar="X.Y", help="The device's Python version.")] = "3.11",
    glibc: Annotated[str, typer.Option(metavar="X.Y", help="The oldest C library that it must run on.")] = "2.28",
    backend: Backends = None,
    own_onnxruntime: Annotated[
        str | None, typer.Option(metavar="X.Y", help="Leave ONNX Runtime out: the device has a build of this version.")
    ] = None,
    follow: Annotated[
        list[str] | None, typer.Option(metavar="oci://HOST/REPO:TAG", help="The agent follows this tag; repeatable.")
    ] = None,
    interval: follow_flags.Interval = None,
    key: registry_flags.Keys = None,
    username: follow_flags.Username = None,
    password_stdin: follow_flags.PasswordStdin = False,
    plain_http: registry_flags.PlainHttp = False,
    registry_ca: registry_flags.RegistryCa = None,
    metrics_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The agent sends its metrics there, by remote write.")
    ] = None,
    metrics_address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The agent serves /metrics there.")
    ] = None,
    metrics_interval: Annotated[int | None, typer.Option(metavar="SECONDS", help="Between writes (60).")] = None,
    metrics_authorization_file: Annotated[
        str | None, typer.Option(metavar="FILE", help="One line for --metrics-url: `Bearer TOKEN` or `Basic BASE64`.")
    ] = None,
    metrics_ca: Annotated[
        str | None, typer.Option(metavar="FILE", help="A private authority's PEM, to trust for --metrics-url.")
    ] = None,
    group: Annotated[
        list[str] | None,
        typer.Option(
            "--group",
            "-g",
            metavar="G",
            help="Its metrics name this group; repeatable.",
            autocompletion=candidates.groups,
        ),
    ] = None,
    as_json: opt.Json = False,
) -> None:
    """Write one archive that installs the agent with no network, for closed sites and system images."""
    from edgehaul.registry.subscribe import enrolment_for, subscription_for
    from edgehaul.state.inventory.metrics_keys import metrics_for_bundle

    home, backends = Home.from_environment(), [backend_named(name) for name in backend or ()]
    given = follow_flags.given(follow, interval, key, username, password_stdin, plain_http, registry_ca)
    subscriptions = [subscription_for(home, tag, backend=[*backends, "cpu"][0], **given) for tag in follow or ()]
    metrics_keys = {
        "metrics_url": metrics_url,
        "metrics_address": metrics_address,
        "metrics_interval_s": metrics_interval,
        "metrics_authorization_file": metrics_authorization_file,
        "metrics_ca": metrics_ca,
        "groups": group,
    }
    enrolment = enrolment_for(subscriptions, metrics_for_bundle(metrics_keys))
    platform = Platform(
        chosen_from(WHEEL_MACHINES, machine, "machine"),
        _version("--python", python),
        _version("--glibc", glibc),
        modules={"onnxruntime": own_onnxruntime},
        providers=tuple(PROVIDERS.values()) if own_onnxruntime else (),
    )
    write_bundle(platform, home, output, backends, enrolment)
    following.note_defaults(subscriptions, own_key=not key, own_login=username is None, recipient="The bundle")
    size_bytes = output.stat().st_size
    if as_json:
        follows = [subscription.address for subscription in subscriptions]
        terminal.print_json(
            {"output": str(output), "platform": str(platform), "size_bytes": size_bytes, "follows": follows}
        )
    else:
        terminal.say(f"wrote {output} ({format_size(size_bytes)}) for {platform}", "bold")
        for subscription in subscriptions:
            terminal.say(f"  its agent follows {subscription.address}, every {subscription.interval_s:g} s")
        terminal.say(f"  on the device: tar xzf {output.name} && python3 {TOP}/install.py")


def _version(flag: str, text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){1,2}", text.strip()):
        raise UsageError(f"{flag} is {text!r}", hint="Give the version that the device has, as X.Y.")
    return text.strip()
