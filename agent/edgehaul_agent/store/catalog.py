"""The catalog of releases, in SQLite. Each change is one transaction, so a kill leaves it whole."""

from __future__ import annotations

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Optional

from edgehaul_core.errors import NotFoundError, StorageError, VersionMismatchError
from edgehaul_core.manifest import Manifest
from edgehaul_core.records import from_data, to_data
from edgehaul_core.reports import History, Release

SCHEMA = 1
# `turn` orders a model's releases by when they last began to serve. The highest is active. A release that
# was rolled back from has none, so a further rollback passes over it.
_TABLES = f"""
BEGIN;
CREATE TABLE models (name TEXT PRIMARY KEY, loaded INTEGER NOT NULL, last_version INTEGER NOT NULL);
CREATE TABLE releases (
    model TEXT NOT NULL, version INTEGER NOT NULL, turn INTEGER, manifest TEXT NOT NULL, record TEXT NOT NULL,
    PRIMARY KEY (model, version)
);
PRAGMA user_version = {SCHEMA};
COMMIT;
"""
_FORGET_OLDEST = """
DELETE FROM releases WHERE model = :model AND version NOT IN
    (SELECT version FROM releases WHERE model = :model ORDER BY turn DESC, version DESC LIMIT :keep)
"""


class Catalog:
    def __init__(self, store: Path) -> None:
        self._path = store / "catalog.sqlite"
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(self._path, check_same_thread=False)
        with self._transaction() as db:
            db.execute("PRAGMA synchronous = EXTRA")
            (schema,) = db.execute("PRAGMA user_version").fetchone()
            if schema == 0:
                db.executescript(_TABLES)
            elif schema > SCHEMA:
                raise VersionMismatchError(
                    f"{self._path} has schema {schema}, and this agent reads up to {SCHEMA}",
                    hint="Upgrade the agent.",
                )

    def models(self) -> dict[str, bool]:
        """Each model's name, in order, and whether it should be loaded."""
        with self._transaction() as db:
            return {name: bool(loaded) for name, loaded in db.execute("SELECT name, loaded FROM models ORDER BY 1")}

    def find(self, name: str) -> Optional[History]:
        with self._transaction() as db:
            query = "SELECT turn, manifest, record FROM releases WHERE model = ? ORDER BY version"
            rows = [(turn or 0, _release(manifest, record)) for turn, manifest, record in db.execute(query, (name,))]
        if not rows:
            return None
        _, active = max(rows, key=lambda row: row[0])
        return History(tuple(release for _, release in rows), active.version)

    def history(self, name: str) -> History:
        history = self.find(name)
        if history is None:
            names = ", ".join(map(repr, self.models()))
            hint = f"It has {names}." if names else "Push one with `deploy push`."
            raise NotFoundError(f"the device has no model named {name!r}", hint=hint)
        return history

    def served_before(self, name: str) -> Optional[int]:
        """The version that served before the active one."""
        with self._transaction() as db:
            query = "SELECT version FROM releases WHERE model = ? AND turn ORDER BY turn DESC LIMIT 1 OFFSET 1"
            return next((version for (version,) in db.execute(query, (name,))), None)

    def next_version(self, name: str) -> int:
        with self._transaction() as db:
            rows = db.execute("SELECT last_version FROM models WHERE name = ?", (name,))
            return next((int(version) for (version,) in rows), 0) + 1

    def activate(self, release: Release, *, stepping_back: bool, spare: bool = False, loaded: bool = True) -> None:
        """Record `release` as the active one, and forget those that served longest ago, less a `spare` one."""
        record = to_data(release)
        del record["manifest"]
        values = {
            "model": release.manifest.name,
            "version": release.version,
            "manifest": release.manifest.to_json(),
            "record": json.dumps(record),
            "keep": max(release.settings.keep_releases, 1) + spare,
            "loaded": loaded,
        }
        latest = "(SELECT max(turn) FROM releases WHERE model = :model)"
        with self._transaction() as db:
            if stepping_back:
                db.execute(f"UPDATE releases SET turn = NULL WHERE model = :model AND turn = {latest}", values)
            db.execute("INSERT OR IGNORE INTO models VALUES (:model, 1, 0)", values)
            db.execute(
                "UPDATE models SET loaded = :loaded, last_version = max(last_version, :version) WHERE name = :model",
                values,
            )
            db.execute(
                f"REPLACE INTO releases VALUES (:model, :version, coalesce({latest}, 0) + 1, :manifest, :record)",
                values,
            )
            db.execute(_FORGET_OLDEST, values)

    def trim(self, name: str) -> None:
        """Forget a spare release."""
        keep = max(self.history(name).active.settings.keep_releases, 1)
        with self._transaction() as db:
            db.execute(_FORGET_OLDEST, {"model": name, "keep": keep})

    def set_loaded(self, name: str, loaded: bool) -> None:
        with self._transaction() as db:
            db.execute("UPDATE models SET loaded = ? WHERE name = ?", (loaded, name))

    def remove(self, name: str) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM releases WHERE model = ?", (name,))
            db.execute("DELETE FROM models WHERE name = ?", (name,))

    def digests(self) -> set[str]:
        """Every file that a release names."""
        with self._transaction() as db:
            manifests = [json.loads(text) for (text,) in db.execute("SELECT manifest FROM releases")]
        return {file["digest"] for manifest in manifests for file in manifest["files"]}

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._connection:
                yield self._connection
        except sqlite3.Error as error:
            raise StorageError(f"the catalog {self._path} failed: {error}", hint="Check the device's disk.") from error


def _release(manifest: str, record: str) -> Release:
    return from_data(Release, {**json.loads(record), "manifest": to_data(Manifest.from_json(manifest))})
