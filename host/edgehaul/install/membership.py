"""Adds devices to the fleet, and removes them."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from edgehaul.client.connection import DIRECT, Connector
from edgehaul.client.prompts import Prompts
from edgehaul.common.progress import OnProgress
from edgehaul.install import installer
from edgehaul.state.home import Home
from edgehaul.state.inventory import LOCAL, DeviceConfig, Inventory
from edgehaul.state.inventory.folder import name_of
from edgehaul_core.errors import EdgehaulError, UsageError


@dataclass(frozen=True)
class Added:
    file: Path
    installed: installer.Installed | None

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.installed.warnings if self.installed else ()


def add_device(home: Home, config: DeviceConfig, prompts: Prompts, on_progress: OnProgress) -> Added:
    """Install the agent if the device has SSH, then write the device's file. A failure leaves no file."""
    inventory, installed = Inventory(home.devices), None
    inventory.require_free(config.name)
    if config.name.casefold() == LOCAL and not config.is_local:
        raise UsageError("`local` is this machine", hint="Choose another name.")
    if config.transport == DIRECT and config.is_local:
        raise UsageError("the direct transport needs an SSH target or an address")
    if config.ssh:
        with closing(Connector(config, home, prompts, start=True)) as connector:
            installed = installer.install(connector, on_progress, discover=True)
        config = replace(
            config, address=installed.address or config.address, backend=installed.new_backend or config.backend
        )
    return Added(inventory.add(config), installed)


def record_backend(home: Home, name: str, installed: installer.Installed) -> installer.Installed:
    """Write the install's `new_backend`, if any, to the device's file. A failure only adds a warning."""
    try:
        if installed.new_backend:
            Inventory(home.devices).set_backend(name, installed.new_backend)
    except (EdgehaulError, OSError) as error:
        warning = f'add backend = "{installed.new_backend}" to the device\'s file, which was not changed: {error}'
        return replace(installed, warnings=(*installed.warnings, warning))
    return installed


def remove_device(home: Home, name: str) -> None:
    """Delete the device's file, and any store that this machine has for it. A remote agent goes on serving."""
    inventory = Inventory(home.devices)
    on_this_machine = DeviceConfig(name_of(inventory.path_of(name)))
    installer.uninstall(Connector(on_this_machine, home, Prompts(), start=False))
    inventory.remove(name)
