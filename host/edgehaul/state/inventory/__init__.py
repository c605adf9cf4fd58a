"""The devices that the host knows: one TOML file each."""

from edgehaul.state.inventory.device_file import DeviceConfig
from edgehaul.state.inventory.folder import LOCAL, Inventory

__all__ = ["LOCAL", "DeviceConfig", "Inventory"]
