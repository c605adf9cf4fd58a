"""The catalog of releases. Each change is saved atomically, so a crash cannot corrupt it."""

from __future__ import annotations

import json
import logging
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Optional

from edgehaul_agent.store.database import MirroredDatabase
from edgehaul_agent.store.mirrored_file import restored, too_new
from edgehaul_core.errors import EdgehaulError, NotFoundError, StorageError
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import DEFAULT_KEEP_RELEASES, History, Release
from edgehaul_core.serialization import from_data, to_data
from edgehaul_core.suggestions import suggest

log = logging.getLogger(__name__)

SCHEMA = 1
STRAY_S = 7 * 86_400.0
"""How long the files of a lost catalog are kept, so that pushing their models again sends nothing."""
# `turn` orders a model's releases by when they last started to serve; the release with the highest is active. It is
# NULL for a release that was rolled back from, so a further rollback skips that release. `losses` holds the highest
# version that a lost catalog had assigned.
_TABLES = """
CREATE TABLE models (name TEXT PRIMARY KEY, loaded INTEGER NOT NULL, last_version INTEGER NOT NULL);
CREATE TABLE releases (
    model TEXT NOT NULL, version INTEGER NOT NULL, turn INTEGER, manifest TEXT NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (model, version)
);
CREATE TABLE damage (text TEXT NOT NULL);
CREATE TABLE losses (last_version INTEGER NOT NULL);
CREATE TABLE strays (digest TEXT NOT NULL, until_unix_s REAL NOT NULL)
"""
_FORGET_OLDEST = """
DELETE FROM releases WHERE model = :model AND version NOT IN
    (SELECT version FROM releases WHERE model = :model ORDER BY turn DESC, version DESC LIMIT :keep)
"""
_MARK = "last-version."


class NamedFile(NamedTuple):
    model: str
    version: int
    path: str
    digest: str


def read_catalog(store: Path) -> MirroredDatabase:
    """Open the catalog without changing it. Raises VersionMismatchError if a newer agent wrote it."""
    path = store / "catalog.sqlite"
    database = MirroredDatabase(path, SCHEMA, _TABLES)
    try:
        for manifest, record in database.rows("SELECT manifest, record FROM releases"):
            _release(manifest, record)
    except (ValueError, EdgehaulError) as error:  # The checksum is correct, so the file is newer, not damaged.
        raise too_new(path, str(error.__cause__ or error)) from error
    return database


class Catalog:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._database = read_catalog(store)
        self._rows = self._database.rows
        self._files = self._read_files()
        if self._database.found:
            self._repair()
        else:
            self._begin()

    def models(self) -> dict[str, bool]:
        """Return each model's name, sorted, and whether the model should be loaded."""
        return {name: bool(loaded) for name, loaded in self._rows("SELECT name, loaded FROM models ORDER BY 1")}

    def find(self, name: str) -> Optional[History]:
        query = "SELECT turn, manifest, record FROM releases WHERE model = ? ORDER BY version"
        rows = [(turn or 0, _release(manifest, record)) for turn, manifest, record in self._rows(query, name)]
        if not rows:
            return None
        active, *earlier = (release.version for turn, release in sorted(rows, key=lambda row: -row[0]) if turn)
        return History(tuple(release for _, release in rows), active, tuple(earlier))

    def history(self, name: str) -> History:
        history = self.find(name)
        if history is None:
            hint = suggest(name, self.models()) or "Push one with `deploy push`."
            raise NotFoundError(f"the device has no model named {name!r}", hint=hint)
        return history

    def next_version(self, name: str) -> int:
        query = "SELECT last_version FROM models WHERE name = ? UNION SELECT last_version FROM losses"
        return max((int(version) for (version,) in self._rows(query, name)), default=0) + 1

    def activate(
        self,
        *releases: Release,
        stepping_back: bool,
        spare: bool = False,
        unloaded: Collection[str] = (),
        removed: Collection[str] = (),
        amended: Collection[Release] = (),
    ) -> None:
        """In one change, record `releases` as active, and forget the least recently served ones and `removed` models.

        With `spare`, one extra release of each model is kept. The `amended` releases only get a new record.
        """
        with self._change() as db:
            for release in amended:
                _amend(db, release)
            for release in releases:
                self._mark(release.version)
                _make_active(db, release, stepping_back, spare, loaded=release.manifest.name not in unloaded)
            for name in removed:
                _forget(db, name)

    def trim(self, name: str) -> None:
        """Forget the extra release that `activate` kept for `spare`."""
        keep = _kept_beside(self.history(name).active, spare=False)
        with self._change() as db:
            db.execute(_FORGET_OLDEST, {"model": name, "keep": keep})

    def end_probation(self, release: Release, *, spare: bool) -> None:
        """Record `release` without its probation, and forget the release that was kept only for that."""
        with self._change() as db:
            _amend(db, release)
            db.execute(_FORGET_OLDEST, {"model": release.manifest.name, "keep": _kept_beside(release, spare=spare)})

    def set_loaded(self, name: str, loaded: bool) -> None:
        with self._change() as db:
            db.execute("UPDATE models SET loaded = ? WHERE name = ?", (loaded, name))

    def remove(self, name: str) -> None:
        """Remove a model. The user wants disk space, so the files of a lost catalog are released too."""
        with self._change() as db:
            _forget(db, name)
            db.execute("DELETE FROM strays")

    def files(self) -> tuple[NamedFile, ...]:
        return self._files

    def digests(self) -> set[str]:
        """Return the digest of every file that must be kept."""
        with self._lock:
            strays = self._rows("SELECT digest FROM strays WHERE until_unix_s > ?", time.time())
            return {file.digest for file in self._files} | {digest for (digest,) in strays}

    def report(self, damage: str) -> None:
        """Log damage to the store, and keep it among the faults until the next push."""
        log.error("%s", damage)
        with self._database.transaction(even_unsaved=True) as db:
            db.execute("DELETE FROM damage WHERE text = ?", (damage,))
            db.execute("INSERT INTO damage VALUES (?)", (damage,))

    def faults(self) -> list[str]:
        self._repair()
        unsaved = [] if self._database.is_saved_twice else ["the catalog cannot be saved twice; free some disk"]
        return [*(text for (text,) in self._rows("SELECT text FROM damage")), *unsaved]

    def clear_faults(self) -> None:
        self._repair()
        if self._rows("SELECT 1 FROM damage"):
            with suppress(StorageError), self._database.transaction() as db:
                db.execute("DELETE FROM damage")

    @contextmanager
    def _change(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            self._repair()
            with self._database.transaction() as db:
                yield db
            self._files = self._read_files()

    def _repair(self) -> None:
        for name in self._database.repair():
            self.report(restored(name))

    def _begin(self) -> None:
        """Create an empty catalog, because the store is new or both copies of the catalog are lost."""
        strays = [(blob.name, time.time() + STRAY_S) for blob in self._store.glob("blobs/*")]
        lost, last_version = self._database.existed or strays, max(self._marks(), default=0)
        self._database.set_aside_damaged()
        with self._database.transaction(even_unsaved=True) as db:
            db.executemany("INSERT INTO strays VALUES (?, ?)", strays)
            db.execute("INSERT INTO losses VALUES (?)", (last_version,))
        if lost:
            self.report(
                "the catalog and its copy were damaged, so the device has forgotten its models; push each of them "
                "again, and check the disk. Their files are kept for a week, or until a `deploy remove`"
            )

    def _mark(self, version: int) -> None:
        """Record the highest version of any model in the name of an empty file, which survives a lost catalog."""
        last_version, mark = max(self._marks(), default=0), self._store / f"{_MARK}{version}"
        with suppress(OSError):
            if not last_version:
                mark.touch()
            elif version > last_version:
                (self._store / f"{_MARK}{last_version}").replace(mark)

    def _marks(self) -> list[int]:
        numbers = (path.name.removeprefix(_MARK) for path in self._store.glob(f"{_MARK}*"))
        return [int(number) for number in numbers if number.isdecimal()]

    def _read_files(self) -> tuple[NamedFile, ...]:
        return tuple(
            NamedFile(model, version, file["path"], file["digest"])
            for model, version, manifest in self._rows("SELECT model, version, manifest FROM releases")
            for file in json.loads(manifest)["files"]
        )


def _kept_beside(active: Release, *, spare: bool) -> int:
    """How many releases stay, the active one included. Its probation needs the earlier one."""
    return max((active.settings.keep_releases or DEFAULT_KEEP_RELEASES) + spare, 2 if active.probation else 1)


def _record_of(release: Release) -> str:
    return json.dumps({key: value for key, value in to_data(release).items() if key != "manifest"})


def _amend(db: sqlite3.Connection, release: Release) -> None:
    values = (_record_of(release), release.manifest.name, release.version)
    db.execute("UPDATE releases SET record = ? WHERE model = ? AND version = ?", values)


def _make_active(db: sqlite3.Connection, release: Release, stepping_back: bool, spare: bool, *, loaded: bool) -> None:
    values = {
        "model": release.manifest.name,
        "version": release.version,
        "manifest": release.manifest.to_json(),
        "record": _record_of(release),
        "keep": _kept_beside(release, spare=spare),
        "loaded": loaded,
    }
    latest = "(SELECT max(turn) FROM releases WHERE model = :model)"
    if stepping_back:
        own = "(SELECT turn FROM releases WHERE model = :model AND version = :version)"
        db.execute(f"UPDATE releases SET turn = NULL WHERE model = :model AND turn > {own}", values)
    db.execute("INSERT OR IGNORE INTO models VALUES (:model, 1, 0)", values)
    db.execute(
        "UPDATE models SET loaded = :loaded, last_version = max(last_version, :version) WHERE name = :model", values
    )
    db.execute(
        f"REPLACE INTO releases VALUES (:model, :version, coalesce({latest}, 0) + 1, :manifest, :record)", values
    )
    db.execute(_FORGET_OLDEST, values)


def _forget(db: sqlite3.Connection, name: str) -> None:
    db.execute("DELETE FROM releases WHERE model = ?", (name,))
    db.execute("DELETE FROM models WHERE name = ?", (name,))


def _release(manifest: str, record: str) -> Release:
    return from_data(Release, {**json.loads(record), "manifest": to_data(Manifest.from_json(manifest))})
