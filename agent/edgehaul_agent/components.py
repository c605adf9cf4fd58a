"""Creates the agent's components for one store, and connects them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from edgehaul_agent.follower.lazy import LazyFollowers
from edgehaul_agent.live.probation import Probations
from edgehaul_agent.sensors.monitor import Sensors
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.manager import ModelManager
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.store.attachments import Attachments
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.store.identity import Identity
from edgehaul_agent.store.log import AgentLog
from edgehaul_agent.store.scrubber import Scrubber

if TYPE_CHECKING:
    from edgehaul_agent.follower.followers import Followers


class AgentComponents:
    def __init__(self, store: Path, journal: AgentLog) -> None:
        self.store = store
        self.journal = journal
        self.catalog = Catalog(store)
        self.identity = Identity(store, self.catalog.report)
        self.blobs = Blobs(store, self.catalog.digests)
        self.attachments = Attachments(self.catalog, self.blobs)
        self.launcher = Launcher(self.blobs)
        self.sensors = Sensors(store)
        self.router = ModelRouter(self.catalog, Scrubber(store, self.catalog))
        self.following = LazyFollowers(store, self._followers)
        self.manager = ModelManager(self.catalog, self.blobs, self.launcher, self.router, self.following)
        self.probations = Probations(self.manager, self.catalog, self.launcher)

    def _followers(self) -> Followers:
        from edgehaul_agent.follower.followers import Followers

        return Followers(self)
