"""The devices that the host knows: one TOML file each."""

from edgehaul.inventory.device_file import DeviceConfig
from edgehaul.inventory.folder import LOCAL, Inventory

__all__ = ["LOCAL", "DeviceConfig", "Inventory"]
