"""The host's sessions, in SQLite. Each call has a connection of its own, so threads and processes may share it."""

from __future__ import annotations

import io
import json
import re
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from zipfile import BadZipFile

import numpy as np

from edgehaul.performance.profiling.session import Session, Timings
from edgehaul.state.database import Database, Schema
from edgehaul.state.home import Home
from edgehaul_core.errors import EdgehaulError, NotFoundError, StorageError, UsageError, VersionMismatchError
from edgehaul_core.serialization import UnknownKeyError, from_data, to_data

MAX_SESSIONS = 1000
MAX_BYTES = 500_000_000
LAST = "last"
# With AUTOINCREMENT, a removed session's number is never reused.
_TABLE = """
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, device TEXT NOT NULL, model TEXT NOT NULL, size_bytes INTEGER NOT NULL,
    record TEXT NOT NULL, timings BLOB NOT NULL
)"""
_SCHEMA = Schema(
    1, [_TABLE], "If it is damaged, delete the file, which removes all sessions.", settings=["auto_vacuum = FULL"]
)
# Read as text, one record that is not UTF-8 would fail the whole query.
_RECORD = "CAST(record AS BLOB)"
_FORGET_OLDEST = """
DELETE FROM sessions WHERE id IN (
    SELECT id FROM (SELECT id, count(*) OVER newer AS rank, sum(size_bytes) OVER newer AS total FROM sessions
                    WINDOW newer AS (ORDER BY id DESC))
    WHERE rank > 1 AND (rank > ? OR total > ?)
)"""


class SessionStore:
    """Beyond `MAX_SESSIONS` or `MAX_BYTES`, the oldest are deleted. A session is named by its number, or `last`."""

    def __init__(self, home: Home) -> None:
        self._database = Database(home.folder("sessions") / "sessions.sqlite", _SCHEMA)
        self._database.require_usable()

    def add(self, session: Session) -> Session:
        """Store the session, and return it with its number."""
        record, timings = json.dumps(to_data(replace(session, timings=()))), _packed(session.timings)
        row = (session.device, session.model, len(record) + len(timings), record, timings)
        with self._database.transaction(writes=True) as db:
            number = db.execute("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid
            db.execute(_FORGET_OLDEST, (MAX_SESSIONS, MAX_BYTES))
        return replace(session, id=str(number))

    def get(self, name: str) -> Session:
        with self._database.transaction() as db:
            number = _number(db, name)
            query = f"SELECT {_RECORD}, CAST(timings AS BLOB) FROM sessions WHERE id = ?"
            record, timings = db.execute(query, (number,)).fetchone()
        return _session(number, record, timings)

    def recent(
        self,
        limit: int = MAX_SESSIONS,
        device: str | None = None,
        model: str | None = None,
        on_unreadable: Callable[[EdgehaulError], None] | None = None,
    ) -> list[Session]:
        """Newest first, without their timings.

        A record that is damaged, or from a newer Edgehaul, raises. With `on_unreadable`, it is reported and left out.
        """
        query = f"""SELECT id, {_RECORD} FROM sessions WHERE device = coalesce(?, device) COLLATE NOCASE
                    AND model = coalesce(?, model) ORDER BY id DESC LIMIT ?"""
        with self._database.transaction() as db:
            rows = db.execute(query, (device, model, min(limit, MAX_SESSIONS))).fetchall()
        sessions = []
        for number, record in rows:
            try:
                sessions.append(_session(number, record, None))
            except EdgehaulError as error:
                if on_unreadable is None:
                    raise
                on_unreadable(error)
        return sessions

    def remove(self, names: Sequence[str] | None) -> list[str]:
        """Remove the named sessions atomically, or every session if `names` is None. Return their numbers."""
        with self._database.transaction(writes=True) as db:
            if names is None:
                numbers = {number for (number,) in db.execute("SELECT id FROM sessions")}
            else:
                numbers = {_number(db, name) for name in names}
            db.executemany("DELETE FROM sessions WHERE id = ?", [(number,) for number in numbers])
        return list(map(str, sorted(numbers)))


def _number(db: sqlite3.Connection, name: str) -> int:
    row = None
    if name == LAST:
        row = db.execute("SELECT id FROM sessions ORDER BY id DESC LIMIT 1").fetchone()
    elif re.fullmatch("[0-9]{1,18}", name):
        row = db.execute("SELECT id FROM sessions WHERE id = ?", (int(name),)).fetchone()
    if row is None:
        raise NotFoundError(f"there is no session {name!r:.60}", hint="`deploy sessions list` shows them.")
    return int(row[0])


def _packed(timings: Sequence[Timings]) -> bytes:
    """Start times are stored as differences, which compress well."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, *(np.stack([np.diff(one.start_ns, prepend=0), one.latency_ns]) for one in timings))
    return buffer.getvalue()


def _session(number: int, record: bytes, packed: bytes | None) -> Session:
    try:
        session = replace(from_data(Session, json.loads(record)), id=str(number))
        if not session.points:
            raise ValueError("it has no measurements")
        if packed is None:
            return session
        with np.load(io.BytesIO(packed)) as arrays:
            pairs = [arrays[f"arr_{index}"] for index in range(len(session.points))]
        return replace(session, timings=tuple(Timings(steps.cumsum(), latencies) for steps, latencies in pairs))
    except UnknownKeyError as error:
        raise VersionMismatchError(f"session {number} is from a newer Edgehaul: {error}", hint="Upgrade.") from error
    except (ValueError, KeyError, EOFError, BadZipFile, zlib.error, UsageError) as error:
        hint = f"`deploy sessions remove {number}` removes it."
        raise StorageError(f"session {number} is damaged: {error}", hint=hint) from error
