"""The locations of the host's state."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Home:
    """`root` holds all host state; `devices` is the inventory folder; `credentials` replaces the host's own."""

    root: Path
    devices: Path
    credentials: Path | None = None

    @classmethod
    def from_environment(cls) -> Home:
        root = Path(os.environ.get("EDGEHAUL_HOME") or platformdirs.user_data_dir("edgehaul")).expanduser()
        here = Path("device_configs")
        # Path.is_dir would raise in a working folder that this user cannot enter, as after `sudo -u`.
        devices = os.environ.get("EDGEHAUL_DEVICES") or (here if os.path.isdir(here) else root / "devices")  # noqa: PTH112
        credentials = Path(given).expanduser() if (given := os.environ.get("EDGEHAUL_CREDENTIALS")) else None
        return cls(root.absolute(), Path(devices).expanduser().absolute(), credentials)

    def folder(self, name: str) -> Path:
        """A folder under the root that only this user can enter."""
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.root / name).mkdir(mode=0o700, exist_ok=True)
        return self.root / name

    def store_of(self, device: str) -> Path:
        """The store of a device whose agent runs on this machine."""
        return self.root / "agents" / device
