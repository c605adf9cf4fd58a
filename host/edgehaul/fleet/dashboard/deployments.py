"""Finds the changes of release that a device's charts mark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from edgehaul.fleet.monitoring.events import VERSION, Event, VersionChange
from edgehaul_core.messages import History, ModelStatus, Release


@dataclass(frozen=True)
class DeploymentMarker:
    unix_s: float
    label: str


def deployments_of(
    models: Sequence[ModelStatus], histories: Mapping[str, History], events: Iterable[Event]
) -> list[DeploymentMarker]:
    """Return the changes that the device recorded, and those that only the host saw, oldest first."""
    recorded = dict(_recorded(models, histories))
    found, served = [], set()
    for event in sorted((event for event in events if event.kind == VERSION), key=lambda event: event.unix_s):
        change = VersionChange.of(event)
        label = _label(str(event.model), change)
        # Only a release's first turn is its push. The host's time wins if the device's clock is ahead.
        is_recorded = label in recorded and (change.automatic or (event.model, change.version) not in served)
        found.append(DeploymentMarker(min(recorded.pop(label), event.unix_s) if is_recorded else event.unix_s, label))
        served |= {(event.model, change.version), (event.model, change.previous_version)}
        if change.version is None:  # A model that is pushed again starts at version 1.
            served = {pair for pair in served if pair[0] != event.model}
    found += [DeploymentMarker(unix_s, label) for label, unix_s in recorded.items()]
    return sorted(found, key=lambda one: one.unix_s)


def _recorded(models: Sequence[ModelStatus], histories: Mapping[str, History]) -> Iterator[tuple[str, float]]:
    releases: list[tuple[str, Release | ModelStatus]] = [(model.name, model) for model in models]
    releases += [(name, release) for name, history in histories.items() for release in history.releases]
    for name, release in releases:
        if release.pushed_unix_s is not None:
            yield _label(name, VersionChange(release.version, None)), release.pushed_unix_s
        if rollback := release.automatic_rollback:
            change = VersionChange(rollback.to_version, rollback.from_version, automatic=True)
            yield _label(name, change), rollback.unix_s


def _label(model: str, change: VersionChange) -> str:
    if change.version is None:
        return f"{model} removed"
    if change.automatic:
        return f"{model} v{change.previous_version} rolled back"
    return f"{model} {'back to ' * (change.version < (change.previous_version or 0))}v{change.version}"
