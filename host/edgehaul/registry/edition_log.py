"""The editions that this host has signed, so that it need not believe a registry about them."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

from edgehaul.state.database import Database, Schema
from edgehaul.state.home import Home
from edgehaul_core.registry.address import OciReference

_SCHEMA = Schema(
    1,
    ["CREATE TABLE editions (address TEXT PRIMARY KEY, signed INTEGER, placed INTEGER)"],
    "If the file is damaged, delete it, and check the tag before you promote.",
)


class EditionLog:
    """For one address: the highest number that was signed, and the highest that is known to have reached the tag."""

    def __init__(self, home: Home, address: OciReference) -> None:
        self._database = Database(home.folder("signing") / "editions.sqlite", _SCHEMA)
        self._address = str(address)

    def reserve(self, after: int) -> int:
        """The clock keeps numbers growing from host to host, and the others where the clock is behind."""
        with self._open() as db:
            least = max(time.time_ns() // 10**6, after + 1)
            db.execute("UPDATE editions SET signed = max(signed + 1, ?) WHERE address = ?", (least, self._address))
            return int(db.execute("SELECT signed FROM editions WHERE address = ?", (self._address,)).fetchone()[0])

    def placed(self) -> int:
        with self._open() as db:
            return int(db.execute("SELECT placed FROM editions WHERE address = ?", (self._address,)).fetchone()[0])

    def place(self, number: int) -> None:
        with self._open() as db:
            db.execute("UPDATE editions SET placed = max(placed, ?) WHERE address = ?", (number, self._address))

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with self._database.transaction(writes=True) as db:
            db.execute("INSERT OR IGNORE INTO editions VALUES (?, 0, 0)", (self._address,))
            yield db
