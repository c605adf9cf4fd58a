"""The schema version of a database of the host's."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from edgehaul_core.errors import VersionMismatchError


def ensure_schema(db: sqlite3.Connection, path: Path, version: int, tables: Sequence[str]) -> None:
    """Create `tables` in an empty database, and refuse a newer one. The caller holds the write lock."""
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found == 0:
        for statement in (*tables, f"PRAGMA user_version = {version}"):
            db.execute(statement)
    elif found > version:
        raise VersionMismatchError(
            f"{path} has schema {found}, and this Edgehaul reads up to {version}", hint="Upgrade it."
        )
