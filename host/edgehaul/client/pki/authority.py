"""The host's certificate authority, and its record of whom it has granted access."""

from __future__ import annotations

import re
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgehaul.client.pki import certificates
from edgehaul.client.pki.credentials import Credentials
from edgehaul.common.paths import require_output_file
from edgehaul.state.database import Database, Schema
from edgehaul.state.home import Home
from edgehaul_core.errors import ConflictError, NotFoundError, UsageError
from edgehaul_core.files import write_private
from edgehaul_core.pki.clients import MEMBER, OWNER
from edgehaul_core.pki.keys import new_key
from edgehaul_core.suggestions import suggest

RENEW_DAYS = 60
"""A certificate with fewer days left is due for renewal."""
MAX_GRANT_DAYS = 3650
_OWNER_DAYS = 365
_TABLES = (
    "CREATE TABLE authority (key TEXT, certificate TEXT, owner_key TEXT, owner_certificate TEXT)",
    "CREATE TABLE grants (serial TEXT PRIMARY KEY, name TEXT, expires_unix_s REAL, revoked INTEGER)",
)
_SCHEMA = Schema(
    1, _TABLES, "If the file is damaged, restore it, or delete it and run `deploy access renew --take-over`."
)


@dataclass(frozen=True)
class Grant:
    serial: str
    name: str
    expires_unix_s: float
    revoked: bool


class Authority:
    """The authority is created when it first signs something. Several processes may use it at once."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._path = home.root / "authority" / "authority.sqlite"

    @property
    def exists(self) -> bool:
        return self._path.exists()

    def owner(self) -> Credentials:
        """This host's own credentials, renewed when they are due."""
        with self._transaction() as db:
            key, authority, own_key, own = db.execute("SELECT * FROM authority").fetchone()
            if own is None or certificates.days_left(own) < RENEW_DAYS:
                own = certificates.for_client(key, authority, OWNER, OWNER, own_key, _OWNER_DAYS)
                db.execute("UPDATE authority SET owner_certificate = ?", (own,))
        return Credentials(own_key, own, authority)

    def certify_device(self, name: str, request: str) -> str:
        with self._transaction() as db:
            key, authority = db.execute("SELECT key, certificate FROM authority").fetchone()
        return certificates.for_device(key, authority, name, request)

    def grant(self, name: str, output: Path, days: int) -> Grant:
        """Write credentials with which `name` can manage every device of this authority."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._@+-]{0,62}", name) or not 0 < days <= MAX_GRANT_DAYS:
            hint = f"Use up to 63 letters, digits and ._@+- for the name, and 1 to {MAX_GRANT_DAYS} days."
            raise UsageError(f"access cannot be granted to {name!r} for {days} days", hint=hint)
        require_output_file(output)
        if output.exists():
            raise ConflictError(f"{output} exists already", hint="Name a new file.")
        with self._transaction() as db:
            key, authority = db.execute("SELECT key, certificate FROM authority").fetchone()
            their_key = new_key()
            certificate = certificates.for_client(key, authority, name, MEMBER, their_key, days)
            parsed = certificates.parse(certificate)
            grant = Grant(f"{parsed.serial_number:x}", name, parsed.not_valid_after_utc.timestamp(), False)
            db.execute("INSERT INTO grants VALUES (?, ?, ?, 0)", (grant.serial, name, grant.expires_unix_s))
        # The grant is recorded first, so that all credentials that exist can be revoked.
        write_private(output, Credentials(their_key, certificate, authority).pem)
        return grant

    def grants(self) -> list[Grant]:
        if not self.exists:
            return []
        with self._transaction() as db:
            rows = db.execute("SELECT * FROM grants ORDER BY name, expires_unix_s")
            return [Grant(serial, name, expires, bool(revoked)) for serial, name, expires, revoked in rows]

    def revoke(self, name: str) -> None:
        """Revoke all of `name`'s grants. Each device is told when this host next connects to it."""
        names = {grant.name for grant in self.grants()}
        if name.casefold() not in map(str.casefold, names):
            raise NotFoundError(f"no access was granted to {name!r}", hint=suggest(name, names))
        with self._transaction() as db:
            db.execute("UPDATE grants SET revoked = 1 WHERE name = ? COLLATE NOCASE", (name,))

    def revoked_serials(self) -> list[str]:
        return [grant.serial for grant in self.grants() if grant.revoked]

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self._home.folder("authority")
        if not self.exists:
            self._path.touch(mode=0o600)
        with Database(self._path, _SCHEMA).transaction(writes=True) as db:
            if db.execute("SELECT 1 FROM authority").fetchone() is None:
                key = new_key()
                certificate = certificates.for_authority(key, f"Edgehaul {secrets.token_hex(8)}")
                db.execute("INSERT INTO authority VALUES (?, ?, ?, NULL)", (key, certificate, new_key()))
            yield db
