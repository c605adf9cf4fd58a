import sqlite3
from contextlib import closing

import pytest

from edgehaul.client.pki.authority import Authority
from edgehaul.fleet.monitoring.history import FleetHistory
from edgehaul.fleet.rollouts.journal import RolloutStore
from edgehaul.performance.profiling.store import SessionStore
from edgehaul.registry.edition_log import EditionLog
from edgehaul.state.home import Home
from edgehaul_core.errors import VersionMismatchError
from edgehaul_core.registry.address import OciReference

USERS = {
    "authority/authority.sqlite": lambda home: Authority(home).owner(),
    "monitoring/history.sqlite": FleetHistory,
    "rollouts/rollouts.sqlite": RolloutStore,
    "sessions/sessions.sqlite": SessionStore,
    "signing/editions.sqlite": lambda home: EditionLog(home, OciReference("a.invalid", "net", "v1")).reserve(0),
}


@pytest.mark.parametrize("name", USERS)
def test_a_newer_database_is_refused_and_keeps_every_byte(tmp_path, name):
    (path := tmp_path / name).parent.mkdir()
    for journal_mode in ("DELETE", "WAL"):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"PRAGMA journal_mode = {journal_mode}; PRAGMA user_version = 2")
        before = path.read_bytes()
        with pytest.raises(VersionMismatchError, match="schema 2"):
            USERS[name](Home(tmp_path, tmp_path))
        assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: before}
