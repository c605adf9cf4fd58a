"""The device's id, key, network settings and revoked clients. They are created no earlier than the first start."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Optional

from edgehaul_agent.store.checksummed_record import ChecksummedRecord
from edgehaul_core.errors import ConfigError, StorageError
from edgehaul_core.files import write_private
from edgehaul_core.messages import Network

SCHEMA = 1
_LOST = (
    "identity.json and its copy were damaged, so the device has a new id and its ports are closed; "
    "run `deploy access renew`, and push again to clear this"
)


@dataclass(frozen=True)
class StoredIdentity:
    device_id: str
    network: Network = field(default_factory=Network)
    expires_unix_s: Optional[float] = None
    revoked: tuple[str, ...] = ()


def identity_file(store: Path) -> ChecksummedRecord[StoredIdentity]:
    return ChecksummedRecord(store / "identity.json", StoredIdentity, SCHEMA)


class Identity:
    """Damage is passed to `report`. A device that has lost its list of revoked clients opens no port."""

    device_id: str
    network: Network
    expires_unix_s: Optional[float]
    revoked: frozenset[str]
    _saved_revoked: frozenset[str]

    def __init__(self, store: Path, report: Callable[[str], None]) -> None:
        self._file = identity_file(store)
        self._key_path = store / "device.key"
        self._lock = threading.Lock()
        existed, stored = self._file.exist() or self._key_path.exists(), self._file.read()
        self._adopt(stored or StoredIdentity(secrets.token_hex(16)))
        if self._file.agree():
            return
        for text in self._file.set_aside(_LOST) if existed else ():
            report(text)
        with suppress(*[StorageError] * existed):
            self._save(self.network, self.expires_unix_s)

    def completed(self, network: Network) -> Network:
        """Return `network` with the stored metrics authorization filled in if it has none.

        Callers can never read the authorization, so they cannot send it back. The stored one is reused only for the
        receiver that it was given for. An empty authorization deletes it.
        """
        metrics, stored = network.metrics, self.network.metrics
        if metrics is None or metrics.authorization:
            return network
        kept = None
        if (
            metrics.authorization is None
            and stored
            and (stored.url, stored.authority) == (metrics.url, metrics.authority)
        ):
            kept = stored.authorization
        return replace(network, metrics=replace(metrics, authorization=kept))

    def key(self) -> bytes:
        return self._key_path.read_bytes()

    def signing_request(self) -> str:
        with self._lock:
            with suppress(FileNotFoundError, ValueError):  # A damaged key is replaced.
                return str(_keys().signing_request(self.key()))
            write_private(self._key_path, _keys().new_key())
            return str(_keys().signing_request(self.key()))

    def expiry_of(self, network: Network) -> Optional[float]:
        """Return when the certificate expires.

        Raises ConfigError if the direct port is requested but cannot use TLS.
        """
        if network.direct_address is None:
            return None
        if not (network.certificate and network.authority and self._key_path.exists()):
            raise ConfigError("a direct port needs a key, a certificate and an authority")
        return float(_keys().expiry_unix_s(network.certificate, self.key()))

    def remember(self, network: Network, expires_unix_s: Optional[float]) -> None:
        with self._lock:
            self._save(network, expires_unix_s)

    def revoke(self, serials: Iterable[str]) -> None:
        with self._lock:
            self.revoked = self.revoked.union(serials)  # Takes effect at once, even if the disk is full.
            if self.revoked != self._saved_revoked:
                self._save(self.network, self.expires_unix_s)

    def _save(self, network: Network, expires_unix_s: Optional[float]) -> None:
        stored = StoredIdentity(self.device_id, network, expires_unix_s, tuple(sorted(self.revoked)))
        try:
            self._file.save(stored)
        except OSError as error:
            raise StorageError(f"the device cannot save its identity: {error.strerror}", hint="Free space.") from error
        self._adopt(stored)

    def _adopt(self, stored: StoredIdentity) -> None:
        self.device_id, self.expires_unix_s = stored.device_id, stored.expires_unix_s
        self.network, self.revoked = stored.network, frozenset(stored.revoked)
        self._saved_revoked = self.revoked


def _keys() -> ModuleType:
    try:
        from edgehaul_core.pki import keys
    except ImportError as error:
        raise ConfigError(
            "a direct port needs the cryptography package on the device",
            hint="Install python3-cryptography there, or use --transport ssh.",
        ) from error
    return keys
