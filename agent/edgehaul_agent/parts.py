"""The agent's parts, wired to one store."""

from __future__ import annotations

from pathlib import Path

from edgehaul_agent.sensors.monitor import Sensors
from edgehaul_agent.serving.manager import Manager
from edgehaul_agent.serving.roster import Roster
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.store.identity import Identity
from edgehaul_agent.store.journal import Journal


class Parts:
    def __init__(self, store: Path) -> None:
        self.journal = Journal(store)
        self.catalog = Catalog(store)
        self.identity = Identity(store)
        self.blobs = Blobs(store, self.catalog.digests)
        self.sensors = Sensors(store)
        self.roster = Roster(self.catalog)
        self.manager = Manager(self.catalog, self.blobs, self.roster)
