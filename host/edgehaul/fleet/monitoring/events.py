"""Derives events from the changes in a device's status."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from edgehaul.client.status import DeviceStatus
from edgehaul_core.messages import HEALTHY, SERVING, ModelStatus

STATE, VERSION, RUNTIME = "state", "version", "runtime"
FLAPPING_CHANGES, FLAPPING_S = 4, 600.0
_MAX_TEXT = 500
_SWITCH = re.compile(r"v(\d+) \(\w*\) (?:replaced v(\d+)|was deployed)")
_ROLLBACK = re.compile(r"the device rolled back from version (\d+) to (\d+)")


@dataclass(frozen=True)
class Event:
    """A change on a device. `unix_s` is when the host noticed it, and `kind` is state, version or runtime."""

    unix_s: float
    device: str
    kind: str
    model: str | None
    text: str


@dataclass(frozen=True)
class VersionChange:
    """What a `version` event reports. A version is None where there was no such model."""

    version: int | None
    previous_version: int | None
    automatic: bool = False

    @classmethod
    def of(cls, event: Event) -> VersionChange:
        """Read it back from the event's text, which is all that the history stores."""
        text = event.text.removeprefix(f"{event.model} ")
        if found := _ROLLBACK.search(text):
            return cls(int(found[2]), int(found[1]), automatic=True)
        if found := _SWITCH.match(text):
            return cls(int(found[1]), int(found[2]) if found[2] else None)
        return cls(None, None)


@dataclass
class EventState:
    """What the events so far have reported about one device. `models` is None until its agent first responds.

    `rollbacks` has the time of each automatic rollback that is still in force.
    """

    state: str = HEALTHY
    changes_unix_s: list[float] = field(default_factory=list)
    models: dict[str, str] | None = None
    providers: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    rollbacks: dict[str, float] | None = None

    def catch_up(self, device: str, status: DeviceStatus, unix_s: float) -> list[Event]:
        """Return the events between the recorded state and `status`, and record them as reported."""
        changes: list[tuple[str, str | None, str]] = [(STATE, None, t) for t in self._state_changes(status, unix_s)]
        if status.agent:
            changes += self._software_changes(status)
        return [Event(unix_s, device, kind, model, text[:_MAX_TEXT]) for kind, model, text in changes]

    def _state_changes(self, status: DeviceStatus, unix_s: float) -> Iterator[str]:
        recent = [when for when in self.changes_unix_s if 0 <= unix_s - when < FLAPPING_S]
        if status.state == self.state or len(recent) >= FLAPPING_CHANGES:
            return
        self.state, self.changes_unix_s = status.state, [*recent, unix_s]
        flapping = " (it keeps changing, so the next event may be delayed)" * (len(recent) == FLAPPING_CHANGES - 1)
        yield status.state + flapping + (f": {'; '.join(status.reasons)}" if status.reasons else "")

    def _software_changes(self, status: DeviceStatus) -> Iterator[tuple[str, str | None, str]]:
        before, self.models = self.models, {model.name: _release(model) for model in status.models}
        rollbacks = {model.name: model.automatic_rollback for model in status.models if model.automatic_rollback}
        told, self.rollbacks = self.rollbacks or {}, {name: one.unix_s for name, one in rollbacks.items()} or None
        causes = {name: f", as {one}" for name, one in rollbacks.items() if told.get(name) != one.unix_s}
        if before is not None:
            for name in sorted(before.keys() - self.models.keys()):
                self.providers.pop(name, None)
                yield VERSION, name, f"{name} {before[name]} was removed"
            for name, release in self.models.items():
                if before.get(name) != release:
                    self.providers.pop(name, None)
                    change = f"replaced {before[name]}" if name in before else "was deployed"
                    yield VERSION, name, f"{name} {release} {change}" + causes.pop(name, "")
        # The failed release came and went between two polls, or before the first.
        for name, cause in causes.items():
            yield VERSION, name, f"{name} {self.models[name]} serves again{cause}"
        # A model that is not loaded reports the provider of its push, not the one that it would get.
        for model in (model for model in status.models if model.state == SERVING):
            earlier = self.providers.get(model.name) or model.pushed_provider or model.provider
            self.providers[model.name] = model.provider
            if earlier != model.provider:
                yield RUNTIME, model.name, f"{model.name} ran on {earlier}, and now runs on {model.provider}"
        # A version that is missing from this status is treated as unchanged.
        for name, version in status.hardware.versions.items() if status.hardware else ():
            earlier, self.versions[name] = self.versions.get(name, version), version
            if earlier != version:
                yield RUNTIME, None, f"{name} went from {earlier} to {version}"


def _release(model: ModelStatus) -> str:
    """Include the digest, because a model that is removed and pushed again restarts at version 1."""
    return f"v{model.version} ({model.digest[:12]})"
