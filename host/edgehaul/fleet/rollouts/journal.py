"""The host's record of rollouts, in SQLite. Each call has a connection of its own, so processes may share it."""

from __future__ import annotations

import fcntl
import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from edgehaul.fleet.rollouts.records import INTERRUPTED, STOPPED, Rollout, Step, model_steps, names_of
from edgehaul.state.database import Database, Schema
from edgehaul.state.home import Home
from edgehaul_core.errors import ConflictError, EdgehaulError, NotFoundError, StorageError
from edgehaul_core.serialization import from_data, to_data

MAX_ROLLOUTS = 500
LAST = "last"
# `command` is set until the rollout has ended, and is what the same command finds it by.
_TABLES = (
    "CREATE TABLE rollouts (number INTEGER PRIMARY KEY, id TEXT UNIQUE, command TEXT UNIQUE, record TEXT NOT NULL)",
    "CREATE TABLE steps (rollout TEXT, device TEXT, record TEXT NOT NULL, PRIMARY KEY (rollout, device))",
)
_SCHEMA = Schema(1, _TABLES, "Deleting the file forgets all rollouts, and changes no device.")


class RolloutStore:
    """Past `max_rollouts`, the oldest are forgotten. One whose process is gone reads as interrupted."""

    def __init__(self, home: Home, max_rollouts: int = MAX_ROLLOUTS) -> None:
        self._folder = home.folder("rollouts")
        self._database = Database(self._folder / "rollouts.sqlite", _SCHEMA)
        self._max_rollouts = max_rollouts
        self._database.require_usable()

    def recent(self, limit: int = 20, on_unreadable: Callable[[EdgehaulError], None] | None = None) -> list[Rollout]:
        """Newest first. A damaged record raises. With `on_unreadable`, it is reported and left out."""
        found: list[Rollout] = []
        with self._transaction() as db:
            for (id,) in db.execute(
                "SELECT id FROM rollouts ORDER BY number DESC LIMIT ?", (max(limit, 0),)
            ).fetchall():
                try:
                    found += map(self._seen, _select(db, "WHERE id = ?", id))
                except (ValueError, TypeError) as error:
                    if on_unreadable is None:
                        raise
                    on_unreadable(StorageError(f"the record of rollout {id} is damaged: {error}"))
        return found

    def get(self, id: str) -> Rollout:
        """By its id, or `last`."""
        with self._transaction() as db:
            for rollout in _select(db, f"WHERE ? IN (id, '{LAST}') ORDER BY number DESC LIMIT 1", id):
                return self._seen(rollout)
        raise NotFoundError(f"there is no rollout {id!r:.60}", hint="`deploy rollouts` lists them.")

    @contextmanager
    def conducting(self, command: str, fresh: Rollout) -> Iterator[Rollout]:
        """The rollout that `command` left unfinished, or else `fresh`. It is this process's for the block."""
        with ExitStack() as held:
            with self._transaction(writes=True) as db:
                rollout = next(iter(_select(db, "WHERE command = ?", command)), fresh)
                if rollout is fresh:
                    self._require_clear(db, fresh)
                    self._add(db, command, fresh)
                elif self._is_conducted(rollout.id):
                    raise ConflictError(
                        f"rollout {rollout.id} of {names_of(rollout)} is running already",
                        hint=f"`deploy rollouts {rollout.id}` shows how far it is.",
                    )
                # The kernel frees the lock however the process ends.
                path = self._folder / f"{rollout.id}.lock"
                fcntl.flock(held.enter_context(path.open("w")), fcntl.LOCK_EX)
                held.callback(path.unlink, missing_ok=True)
            yield rollout

    def abandon(self, id: str) -> Rollout:
        """End an interrupted rollout where it stands. No device changes."""
        rollout = self.get(id)
        if rollout.state != INTERRUPTED:
            raise ConflictError(f"rollout {rollout.id} is {rollout.state}; only an interrupted one can be abandoned")
        reason = "; ".join(filter(None, (rollout.reason, "it was abandoned")))
        self.record(rollout := replace(rollout, state=STOPPED, reason=reason, ended_unix_s=time.time()))
        return rollout

    def record(self, rollout: Rollout) -> None:
        """All but its steps."""
        with self._transaction(writes=True) as db:
            query = "UPDATE rollouts SET record = ?, command = CASE WHEN ? THEN command END WHERE id = ?"
            db.execute(query, (_text(replace(rollout, steps=())), rollout.ended_unix_s is None, rollout.id))

    def record_step(self, id: str, step: Step) -> None:
        with self._transaction(writes=True) as db:
            db.execute("UPDATE steps SET record = ? WHERE rollout = ? AND device = ?", (_text(step), id, step.device))

    def _require_clear(self, db: sqlite3.Connection, fresh: Rollout) -> None:
        """A release that has not passed its gates must not become what another rollout returns to."""
        wanted = {(step.device, each.model) for step in fresh.steps for each in model_steps(fresh, step)}
        for other in _select(db, "WHERE command IS NOT ?", None):
            shared = [
                step.device
                for step in other.steps
                if step.touched and any((step.device, each.model) in wanted for each in model_steps(other, step))
            ]
            if shared and not self._is_conducted(other.id):
                raise ConflictError(
                    f"rollout {other.id} of {other.file} was interrupted, and has changed {', '.join(shared)}",
                    hint=f"Its own command finishes it. `deploy rollouts {other.id} --abandon` leaves it as it stands.",
                )

    def _add(self, db: sqlite3.Connection, command: str, rollout: Rollout) -> None:
        row = (rollout.id, command, _text(replace(rollout, steps=())))
        db.execute("INSERT INTO rollouts VALUES (NULL, ?, ?, ?)", row)
        db.executemany("INSERT INTO steps VALUES (?, ?, ?)", [(rollout.id, s.device, _text(s)) for s in rollout.steps])
        oldest = db.execute("SELECT id FROM rollouts ORDER BY number DESC LIMIT -1 OFFSET ?", (self._max_rollouts,))
        for (id,) in oldest.fetchall():
            if not self._is_conducted(id):
                db.execute("DELETE FROM rollouts WHERE id = ?", (id,))
                db.execute("DELETE FROM steps WHERE rollout = ?", (id,))
                (self._folder / f"{id}.lock").unlink(missing_ok=True)

    def _seen(self, rollout: Rollout) -> Rollout:
        lives = rollout.ended_unix_s is not None or self._is_conducted(rollout.id)
        return rollout if lives else replace(rollout, state=INTERRUPTED)

    def _is_conducted(self, id: str) -> bool:
        try:
            with (self._folder / f"{id}.lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    @contextmanager
    def _transaction(self, *, writes: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._database.transaction(writes=writes) as db:
                yield db
        except ValueError as error:  # A record that is damaged.
            raise self._database.failure(error) from error


def _select(db: sqlite3.Connection, clause: str, value: object) -> list[Rollout]:
    found = []
    for id, record in db.execute(f"SELECT id, record FROM rollouts {clause}", (value,)).fetchall():
        steps = db.execute("SELECT record FROM steps WHERE rollout = ? ORDER BY rowid", (id,))
        found.append(from_data(Rollout, {**json.loads(record), "steps": [json.loads(step) for (step,) in steps]}))
    return found


def _text(record: Rollout | Step) -> str:
    return json.dumps(to_data(record))
