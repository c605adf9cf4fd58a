"""Installing, upgrading, stopping and removing a device's agent."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from edgehaul.client import local
from edgehaul.client.connection import DIRECT, LOCAL, SSH, Connector
from edgehaul.common.paths import require_output_file
from edgehaul.common.progress import OnProgress, Progress
from edgehaul.install import archives
from edgehaul.install.libraries import probe_questions
from edgehaul.install.platforms import InstallPlan, Platform, plan_for
from edgehaul.state.home import Home
from edgehaul_core import __version__
from edgehaul_core.backend_specs import BACKENDS
from edgehaul_core.endpoint import ANSWER_MARK, INSTALL_FOLDER
from edgehaul_core.errors import EdgehaulError, InstallError, NotFoundError, StorageError
from edgehaul_core.files import format_size, read_chunks, replacing
from edgehaul_core.serialization import from_data

if TYPE_CHECKING:
    from edgehaul_core.registry.subscription import Enrolment

_COMMAND_TIMEOUT_S = 700.0
_INSTALL_TIMEOUT_S = 4 * 3600.0
_SPARE_BYTES = 30 * 10**6
"""Room for the agent's code, and for the byte code that the first imports write."""


@dataclass(frozen=True)
class Installed:
    """`service` is systemd, cron or detached. `reused` holds the versions of the device's own libraries.

    `new_backend` is set if the device's default back end cannot run there, and this one has taken its place.
    """

    version: str
    transport: str
    service: str
    survives_reboot: bool
    note: str
    platform: str | None = None
    address: str | None = None
    sent_bytes: int = 0
    reused: dict[str, str] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    new_backend: str | None = None


def install(
    connector: Connector,
    on_progress: OnProgress,
    *,
    backends: Sequence[str] = (),
    discover: bool = False,
    refresh: bool = False,
) -> Installed:
    """Install or upgrade the agent, and restart it. With `refresh`, wheels are resolved and sent again.

    This installs the runtimes of the device's back end, of `backends`, and of those that an earlier install named.
    """
    if connector.config.is_local:
        stop(connector)
        client = connector.link().client
        # A local agent uses the host's libraries, which the user manages. A failed probe says what to install.
        for backend in backends:
            client.probe(backend, connector.config.settings)
        return Installed(__version__, LOCAL, "detached", False, "it runs on this machine, and starts on first use")
    from edgehaul.client.ssh.commands import ask, script_command
    from edgehaul.install.plugins import gather_plugins
    from edgehaul.install.ports import configure_ports

    plugins = gather_plugins(backends)
    ssh, python = connector.ssh(), connector.config.python
    connector.drop_link()
    on_progress(Progress("probing"))
    probe = archives.script("probe.py")
    command = script_command(python, probe, ANSWER_MARK, INSTALL_FOLDER, *probe_questions())
    platform = from_data(Platform, ask(ssh, command, _COMMAND_TIMEOUT_S, [probe]))

    on_progress(Progress(f"preparing libraries for {platform}"))
    plan, libraries = _prepare(platform, backends, connector, refresh)
    sending = refresh or libraries.identity != platform.installed_libraries
    _require_room(platform, libraries.unpacked_bytes * sending + _SPARE_BYTES)
    code, unpack = archives.code_archive(plugins.files), archives.script("unpack.py")
    total_bytes = libraries.archive.stat().st_size * sending + len(code)

    def stream() -> Iterator[bytes]:
        yield unpack
        sent_bytes = 0
        for chunk in chain(read_chunks(libraries.archive) if sending else (), [code]):
            on_progress(Progress("sending the agent", sent_bytes, total_bytes))
            yield chunk
            sent_bytes += len(chunk)
        on_progress(Progress("testing and starting the agent"))

    answer = ask(ssh, script_command(python, unpack, INSTALL_FOLDER, "--json"), _INSTALL_TIMEOUT_S, stream())
    ports = configure_ports(connector, discover=discover)
    fallback = [f"all traffic goes over SSH, and no port was opened: {ports.reason}"] if ports.reason else []
    return Installed(
        version=__version__,
        transport=DIRECT if ports.address else SSH,
        platform=str(platform),
        address=ports.address,
        sent_bytes=total_bytes,
        reused=plan.reused,
        warnings=(*plugins.warnings, *plan.warnings, *fallback, *_missing_runtimes(connector, backends)),
        new_backend=plan.default_backend,
        **answer,
    )


def _missing_runtimes(connector: Connector, backends: Sequence[str]) -> Iterator[str]:
    """Warnings about the runtimes that only the user can install, each with the way to get it."""
    for backend in dict.fromkeys([connector.config.backend, *backends]):
        if (spec := BACKENDS.get(backend)) and spec.install_hint:
            try:
                connector.link().client.probe(backend, connector.config.settings)
            except EdgehaulError as error:
                also = "" if spec.install_hint in str(error) else f" It also needs its runtime. {spec.install_hint}"
                yield f"the {backend} back end cannot run yet: {error}{also}"


def stop(connector: Connector) -> int | None:
    """Stop the agent, and return its pid, or None if it was not running."""
    connector.drop_link()
    if connector.config.is_local:
        return local.stop(connector.home.store_of(connector.config.name))
    from edgehaul.client.ssh.commands import agent_command, ask

    pid: int | None = ask(connector.ssh(), agent_command("stop"), _COMMAND_TIMEOUT_S)["pid"]
    return pid


def uninstall(connector: Connector) -> bool:
    """Remove the agent, its service, its identity and its models. False if there was nothing to remove."""
    if connector.config.is_local:
        store = connector.home.store_of(connector.config.name)
        if existed := store.is_dir():
            stop(connector)
            shutil.rmtree(store)
        return existed
    from edgehaul.client.ssh.commands import agent_command, ask

    connector.drop_link()
    try:
        ask(connector.ssh(), agent_command("uninstall"), _COMMAND_TIMEOUT_S)
    except NotFoundError as error:
        look = (
            f'[ -e "$HOME"/{INSTALL_FOLDER} ] && left=true; printf \'\\n%s{{"left": %s}}\\n\' "$1" "${{left:-false}}"'
        )
        if ask(connector.ssh(), ["sh", "-c", look, "sh", ANSWER_MARK], _COMMAND_TIMEOUT_S)["left"]:
            raise InstallError(
                f"~/{INSTALL_FOLDER} is on the device, but {error.message}",
                hint="Repair it with `deploy agent install`, then uninstall.",
            ) from error
        return False
    return True


def write_bundle(
    platform: Platform, home: Home, output: Path, backends: Sequence[str] = (), enrolment: Enrolment | None = None
) -> None:
    """Write one archive that installs the agent on a bare device of that platform. It holds no device identity.

    With an `enrolment`, which may hold passwords, only the archive's owner can read it.
    """
    from edgehaul.install.plugins import gather_plugins

    require_output_file(output)
    code = archives.code_archive(gather_plugins(backends).files)
    libraries = archives.libraries_for(plan_for(platform, backends), home, refresh=False)
    enrolling = [archives.enrolment_archive(enrolment.to_json())] if enrolment else []
    with replacing(output) as draft:
        draft.touch(mode=0o600 if enrolment else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            file.writelines(chain(read_chunks(libraries.archive), enrolling, [code]))


def _prepare(
    platform: Platform, backends: Sequence[str], connector: Connector, refresh: bool
) -> tuple[InstallPlan, archives.Libraries]:
    """A runtime that nobody asked for must not keep the agent from being installed."""
    plan, asked = (plan_for(platform, backends, connector.config.backend, unasked=each) for each in (True, False))
    try:
        return plan, archives.libraries_for(plan, connector.home, refresh=refresh)
    except InstallError as error:
        if plan.standalone == asked.standalone:
            raise
        asked = replace(asked, warnings=(*asked.warnings, error.message))
    return asked, archives.libraries_for(asked, connector.home, refresh=refresh)


def _require_room(platform: Platform, needed_bytes: int) -> None:
    if platform.disk_free_bytes is not None and platform.disk_free_bytes < needed_bytes:
        raise StorageError(
            f"the agent needs {format_size(needed_bytes)} in the device's home folder, "
            f"which has {format_size(platform.disk_free_bytes)}",
            hint="Free some space there.",
        )
