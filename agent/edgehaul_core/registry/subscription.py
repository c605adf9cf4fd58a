"""The settings for following a tag. A device gets them in an RPC, or from the bundle that installs its agent."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Optional

from edgehaul_core.errors import UsageError
from edgehaul_core.messages import DeviceSettings, Metrics
from edgehaul_core.registry.address import Login, OciReference
from edgehaul_core.serialization import from_versioned, to_versioned

DEFAULT_INTERVAL_S = 60.0
MIN_INTERVAL_S, MAX_INTERVAL_S = 0.1, 86_400.0
ENROLMENT_SCHEMA = 1


@dataclass(frozen=True)
class Subscription:
    """`keys` are PEM public keys. `backend` is the device's default, which guides the choice among variants."""

    address: str
    keys: tuple[str, ...]
    interval_s: float = DEFAULT_INTERVAL_S
    login: Login = field(default_factory=Login)
    backend: str = "cpu"
    settings: DeviceSettings = field(default_factory=DeviceSettings)

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", str(OciReference.parse(self.address)))
        if not MIN_INTERVAL_S <= self.interval_s <= MAX_INTERVAL_S:
            raise UsageError(
                f"--interval must be from {MIN_INTERVAL_S:g} to {MAX_INTERVAL_S:g} seconds, not {self.interval_s:g}"
            )
        if not self.keys:
            raise UsageError("a device follows only signed releases, and was given no key", hint="Pass --key FILE.")


@dataclass(frozen=True)
class Enrolment:
    """The settings that an agent applies at its first start after an install."""

    subscriptions: tuple[Subscription, ...] = ()
    metrics: Optional[Metrics] = None

    def to_json(self) -> str:
        return json.dumps(to_versioned(self, ENROLMENT_SCHEMA), indent=1)

    @classmethod
    def from_json(cls, content: bytes) -> Enrolment:
        """Parse an enrolment. The error quotes nothing from it, because it may contain passwords."""
        try:
            return from_versioned(cls, json.loads(content), ENROLMENT_SCHEMA)
        except ValueError:
            raise UsageError("it is damaged, or comes from another version of Edgehaul") from None
