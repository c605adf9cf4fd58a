"""Applies the settings that an install bundle left in the store, for an agent that no host connects to."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from edgehaul_agent.components import AgentComponents
from edgehaul_core.errors import EdgehaulError, as_expected
from edgehaul_core.registry.subscription import Enrolment


def enrol(parts: AgentComponents, path: Path) -> None:
    """Apply the enrolment file, and delete it once all of it has taken effect. Until then, every start retries."""
    try:
        enrolment, identity = Enrolment.from_json(path.read_bytes()), parts.identity
        if enrolment.metrics:
            identity.remember(replace(identity.network, metrics=enrolment.metrics), identity.expires_unix_s)
        for subscription in enrolment.subscriptions:
            parts.following.follow(subscription)
        path.unlink()
    except (EdgehaulError, OSError) as error:
        parts.catalog.report(f"the bundle's enrolment was not taken up: {as_expected(error)}")
