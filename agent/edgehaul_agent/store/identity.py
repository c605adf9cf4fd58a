"""Who the device is, and whom it admits. Nothing here exists before the agent's first start."""

from __future__ import annotations

import json
import secrets
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Optional

from edgehaul_core.errors import ConfigError, StorageError
from edgehaul_core.files import write_private
from edgehaul_core.records import from_data, to_data
from edgehaul_core.reports import Network

SCHEMA = 1


class Identity:
    def __init__(self, store: Path) -> None:
        self._path = store / "identity.json"
        self._key_path = store / "device.key"
        self._lock = threading.Lock()
        self.network, self.revoked = Network(), frozenset[str]()
        self.device_id = secrets.token_hex(16)
        self.expires_unix_s: Optional[float] = None
        with suppress(FileNotFoundError):
            self._adopt(json.loads(self._path.read_text()))
            return
        self._save()

    def key(self) -> bytes:
        return self._key_path.read_bytes()

    def signing_request(self) -> str:
        with self._lock:
            if not self._key_path.exists():
                write_private(self._key_path, _keys().new_key())
        return str(_keys().signing_request(self.key()))

    def expiry_of(self, network: Network) -> Optional[float]:
        """Raises ConfigError if `network` asks for a direct port and cannot secure it."""
        if network.direct_address is None:
            return None
        if not (network.certificate and network.authority and self._key_path.exists()):
            raise ConfigError("a direct port needs a key, a certificate and an authority")
        return float(_keys().expiry_unix_s(network.certificate, self.key()))

    def remember(self, network: Network, expires_unix_s: Optional[float]) -> None:
        with self._lock:
            self._save(network=to_data(network), expires_unix_s=expires_unix_s)

    def revoke(self, serials: Iterable[str]) -> None:
        with self._lock:
            self.revoked = self.revoked.union(serials)  # At once, even if the disk is full.
            if self.revoked != self._saved_revoked:
                self._save()

    def _save(self, **changes: Any) -> None:
        state = {
            "schema": SCHEMA,
            "device_id": self.device_id,
            "network": to_data(self.network),
            "expires_unix_s": self.expires_unix_s,
            "revoked": sorted(self.revoked),
            **changes,
        }
        try:
            write_private(self._path, json.dumps(state, indent=1))
        except OSError as error:
            raise StorageError(f"the device cannot save its identity: {error.strerror}", hint="Free space.") from error
        self._adopt(state)

    def _adopt(self, state: dict[str, Any]) -> None:
        self.device_id, self.expires_unix_s = state["device_id"], state["expires_unix_s"]
        self.network, self.revoked = from_data(Network, state["network"]), frozenset(state["revoked"])
        self._saved_revoked = self.revoked


def _keys() -> ModuleType:
    try:
        from edgehaul_core import keys
    except ImportError as error:
        raise ConfigError(
            "a direct port needs the cryptography package on the device",
            hint="Install python3-cryptography there, or use --transport ssh.",
        ) from error
    return keys
