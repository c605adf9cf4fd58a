"""Adding devices to the fleet, and taking them out."""

from __future__ import annotations

import shutil

from edgehaul.home import Home
from edgehaul.inventory import LOCAL, Inventory
from edgehaul.reaching import local
from edgehaul_core.endpoint import running_pid


def local_if_running(home: Home) -> list[str]:
    return [] if running_pid(home.store_of(LOCAL)) is None else [LOCAL]


def remove_device(home: Home, name: str) -> None:
    """Delete the device's file. If its agent is on this machine, end that and delete its models too."""
    inventory = Inventory(home.devices)
    store = home.store_of(inventory.path_of(name).stem.strip())
    if store.is_dir():
        local.stop(store)
        shutil.rmtree(store)
    inventory.remove(name)
