"""A SQLite database that survives damage: it is read from memory, and each change is saved to two checksummed files.

SQLite has no checksums of its own, so it would not notice a flipped byte in a row. The checksum, called the seal, is
the CRC-32 of the whole file, stored in the header's `application_id`.
"""

from __future__ import annotations

import errno
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from edgehaul_agent.store.mirrored_file import MirroredFile, content_of, too_new
from edgehaul_core.errors import StorageError

_SCHEMA_AT, _SEAL_AT = 60, 68


class MirroredDatabase:
    """`existed` says whether a file was there, and `found` whether one was intact.

    If none was, `tables` start empty.
    """

    def __init__(self, path: Path, schema: int, tables: str) -> None:
        self._path = path
        self._schema = schema
        self._mirrored = MirroredFile(path, self._is_sound)
        self._reading = threading.Lock()
        self._changing = threading.RLock()
        self._memory = _in_memory()
        self._behind = False
        for twin in self._mirrored.paths:
            self._refuse_newer(twin)
        self.existed = self._mirrored.exist()
        source = self._mirrored.sound()
        self.found = source is not None
        if source:
            with closing(_read_only(source)) as db:
                db.backup(self._memory)
        else:
            self._memory.executescript(f"{tables}; PRAGMA user_version = {schema}")

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._reading:
            return self._memory.execute(query, values).fetchall()

    @contextmanager
    def transaction(self, *, even_unsaved: bool = False) -> Iterator[sqlite3.Connection]:
        """Run the block as a transaction. Its changes reach the disk before any reader sees them, or are discarded."""
        with self._changing:
            changed = _in_memory()
            try:
                with self._reading:
                    self._memory.backup(changed)
                with changed:
                    yield changed
                with suppress(*[StorageError] * even_unsaved):
                    self._save(changed)
                with self._reading:
                    self._memory, changed = changed, self._memory
            finally:
                changed.close()

    def repair(self) -> list[str]:
        """Rewrite the files unless both are intact, and return the names of those that were damaged."""
        with self._changing:
            if not self._behind and self._mirrored.agree():
                return []
            try:
                damaged = [] if self._behind else self._mirrored.set_aside_damaged()
            except OSError:  # The files cannot be read right now, which does not mean that they are damaged.
                return []
            with suppress(StorageError), self.transaction():
                pass
            return damaged

    def set_aside_damaged(self) -> None:
        with self._changing:
            self._mirrored.set_aside_damaged()

    @property
    def is_saved_twice(self) -> bool:
        return not self._behind

    def _save(self, db: sqlite3.Connection) -> None:
        self._behind = True
        try:
            self._mirrored.write(lambda draft: _dump(db, draft))
        except OSError as error:
            raise StorageError(
                f"the catalog {self._path} cannot be written: {error.strerror}",
                hint="Check the device's disk, and free some space.",
            ) from error
        self._behind = not self._mirrored.agree()

    def _is_sound(self, content: bytes) -> bool:
        return len(content) > _SEAL_AT and _seal(content) == content[_SEAL_AT : _SEAL_AT + 4]

    def _refuse_newer(self, path: Path) -> None:
        content = content_of(path)
        schema = int.from_bytes(content[_SCHEMA_AT : _SCHEMA_AT + 4], "big")
        if schema <= self._schema or self._is_sound(_with(content, _SCHEMA_AT, self._schema.to_bytes(4, "big"))):
            return  # In the second case the file has our schema, and only its schema number is damaged.
        with suppress(sqlite3.Error), closing(_read_only(path)) as db:
            db.execute("SELECT count(*) FROM sqlite_master").fetchone()
            raise too_new(path, f"it has schema {schema}, and this agent reads up to {self._schema}")


def _in_memory() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", check_same_thread=False)


def _read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)


def _dump(db: sqlite3.Connection, path: Path) -> None:
    try:
        with closing(sqlite3.connect(path)) as file:
            file.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
            db.backup(file)
    except sqlite3.Error as error:
        raise OSError(errno.EIO, str(error)) from error
    with path.open("r+b") as output:
        seal = _seal(output.read())
        output.seek(_SEAL_AT)
        output.write(seal)


def _seal(content: bytes) -> bytes:
    return zlib.crc32(_with(content, _SEAL_AT, bytes(4))).to_bytes(4, "big")


def _with(content: bytes, offset: int, part: bytes) -> bytes:
    return content[:offset] + part + content[offset + len(part) :]
