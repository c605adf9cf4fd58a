"""The parts of the agent that the follower uses."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from edgehaul_agent.serving.manager import ModelManager
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.store.blobs import Blobs
from edgehaul_agent.store.catalog import Catalog
from edgehaul_agent.store.identity import Identity


class FollowerDependencies(Protocol):
    store: Path
    catalog: Catalog
    identity: Identity
    blobs: Blobs
    router: ModelRouter
    manager: ModelManager
