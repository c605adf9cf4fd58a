"""Which releases a rollback serves: the one that was asked for, and those of the models that switched with it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Optional

from edgehaul_core.errors import NotFoundError
from edgehaul_core.live import AutomaticRollback
from edgehaul_core.messages import Companion, History, Release


@dataclass(frozen=True)
class RollbackPlan:
    """`releases` starts with that of the model that was named. `warnings` say which companions stay as they are."""

    releases: tuple[Release, ...]
    warnings: tuple[str, ...]


def plan_rollback(
    history: History, version: Optional[int], find: Callable[[str], Optional[History]], *, only: bool
) -> RollbackPlan:
    """Return to the state before the active release's switch, or with a `version` to that one and its companions."""
    active = history.active
    target = kept(history, next(iter(history.earlier_versions), None) if version is None else version)
    if target is active or only:
        return RollbackPlan((target,), ())
    of_active = {each.model: each for each in active.companions or ()}
    of_target = {each.model: each for each in target.companions or ()} if version is not None else {}
    releases, warnings = [target], []
    for model in {**of_active, **of_target}:
        if (other := find(model)) is None:
            continue
        present, wanted = of_active.get(model), of_target.get(model)
        # Either release may be the later one, and only the later one names the other.
        pushed_together = _names(active, other.active) or _names(other.active, active)
        if wanted and (pushed_together or other.active_version in (wanted.version, wanted.previous_version)):
            releases.append(_required(other, wanted.version, target, wanted.identity))
        elif present and present.previous_version == other.active_version:
            continue
        elif present is None or not pushed_together:
            warnings.append(f"{model} has been changed separately since, so it stays at version {other.active_version}")
        elif present.previous_version is None:
            warnings.append(f"{model} came with version {active.version} and has no earlier release, so it stays")
        else:
            releases.append(_required(other, present.previous_version, target))
    return RollbackPlan(tuple(releases), tuple(warnings))


def plan_automatic_rollback(
    history: History, reason: str, find: Callable[[str], Optional[History]]
) -> tuple[list[Release], list[Release]]:
    """The releases to return to, and those that they replace. Both carry the record of the rollback."""
    try:
        plan = plan_rollback(history, None, find, only=False)
    except NotFoundError:  # A model that switched with it has lost its earlier release, which must not stop this one.
        plan = plan_rollback(history, None, find, only=True)
    targets, failed, first = [], [], history.active.manifest.name
    for target in plan.releases:
        name = target.manifest.name
        active = (find(name) or history).active
        why = reason if name == first else f"it had switched together with {first}, which failed its probation"
        # Only the release that failed is kept from coming back.
        identity = active.manifest.identity if name == first else ""
        record = AutomaticRollback(active.version, target.version, identity, why, time.time())
        targets.append(replace(target, probation=None, automatic_rollback=record))
        failed.append(replace(active, probation=None, automatic_rollback=record))
    return targets, failed


def with_companions(releases: Sequence[Release], actives: Mapping[str, Optional[Release]]) -> list[Release]:
    """Give each release the others as its companions. One that is active already keeps those that it has."""
    before = {name: active.version for name, active in actives.items() if active}
    members = [
        Companion(r.manifest.name, r.version, r.manifest.identity, before.get(r.manifest.name)) for r in releases
    ]
    return [
        release
        if own.version == own.previous_version
        else replace(release, companions=tuple(each for each in members if each is not own) or None)
        for release, own in zip(releases, members)
    ]


def kept(history: History, version: Optional[int]) -> Release:
    for release in history.releases:
        if release.version == version:
            return release
    versions = ", ".join(str(release.version) for release in history.releases)
    lacking = f"no version {version}" if version is not None else "no earlier release to return to"
    name = history.active.manifest.name
    raise NotFoundError(f"{name!r} has {lacking}", hint=f"The device keeps these, for --to: {versions}.")


def _names(release: Release, other: Release) -> bool:
    """Whether `other` is among the companions of `release`."""
    sought = (other.manifest.name, other.version, other.manifest.identity)
    return any((each.model, each.version, each.identity) == sought for each in release.companions or ())


def _required(history: History, version: int, target: Release, identity: Optional[str] = None) -> Release:
    for release in history.releases:
        if release.version == version and identity in (None, release.manifest.identity):
            return release
    raise NotFoundError(
        f"version {target.version} of {target.manifest.name!r} served with version {version} of "
        f"{history.active.manifest.name!r}, which the device no longer keeps",
        hint="Push the earlier files together, or roll back this model alone with --only.",
    )
