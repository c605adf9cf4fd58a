"""Opens the host's SQLite databases. All host code uses SQLite through this module."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgehaul_core.errors import StorageError, VersionMismatchError

_LOCK_TIMEOUT_S = 60.0


@dataclass(frozen=True)
class Schema:
    """`settings` are the pragmas that a new file gets before its `tables`. `hint` says how to fix a damaged file."""

    version: int
    tables: Sequence[str]
    hint: str
    settings: Sequence[str] = ()


class Database:
    """Safe to share between threads, and its file between processes. The first transaction creates the file.

    A file with a newer schema raises VersionMismatchError, and is not written to. Other faults raise StorageError.
    """

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path = path
        self._schema = schema

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        """Run the block as a transaction, which commits unless it raises.

        `writes` takes the write lock at the start.
        """
        try:
            with self._connection() as db, db:
                db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield db
        except sqlite3.Error as error:
            raise self.failure(error) from error

    def require_usable(self) -> None:
        with self.transaction():
            pass

    def failure(self, cause: Exception) -> StorageError:
        return StorageError(f"cannot use {self.path}: {cause}", hint=f"Check the disk. {self._schema.hint}")

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        db = sqlite3.connect(self.path, timeout=_LOCK_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        with closing(db):
            if self._is_new(db):
                self._create(db)
            yield db

    def _is_new(self, db: sqlite3.Connection) -> bool:
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found > self._schema.version:
            raise VersionMismatchError(
                f"{self.path} has schema {found}, and this Edgehaul reads up to {self._schema.version}",
                hint="Upgrade Edgehaul on this host.",
            )
        return bool(found == 0)

    def _create(self, db: sqlite3.Connection) -> None:
        for setting in self._schema.settings:
            db.execute(f"PRAGMA {setting}")
        with db:
            db.execute("BEGIN IMMEDIATE")
            if self._is_new(db):  # Another process may have had the lock first.
                for statement in (*self._schema.tables, f"PRAGMA user_version = {self._schema.version}"):
                    db.execute(statement)


class BusyDatabase(Database):
    """A database for many small writes, the last of which a power cut may lose. It keeps one connection open."""

    def __init__(self, path: Path, schema: Schema) -> None:
        super().__init__(path, schema)
        self._lock = threading.Lock()
        with ExitStack() as undo:
            try:
                self._db = undo.enter_context(super()._connection())
                self._db.execute("PRAGMA journal_mode = WAL")
                self._db.execute("PRAGMA synchronous = NORMAL")
            except sqlite3.Error as error:
                raise self.failure(error) from error
            self._resources = undo.pop_all()

    def close(self) -> None:
        with self._lock:
            self._resources.close()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            yield self._db
