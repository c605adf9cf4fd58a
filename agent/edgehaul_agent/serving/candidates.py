"""What a push or a return asks a switch to serve, and what the device says of it afterwards."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Optional

from edgehaul_agent.serving.switch import PendingRelease
from edgehaul_core.errors import GateFailedError
from edgehaul_core.live import DEFAULT_PROBATION_S, Probation, SwitchPolicy
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import PASSED, CheckResult, Description, DeviceSettings, History, PushedModel, Release
from edgehaul_core.preflight import refuse_skipped_check, require_check_kept


@dataclass(frozen=True)
class PushOrigin:
    settings: DeviceSettings
    pushed_by: str
    rollout: str
    by_hand: bool


def pushed_release(
    model: PushedModel, origin: PushOrigin, history: Optional[History], next_version: int, *, sound: bool, loads: bool
) -> Release | PendingRelease:
    """The active release, if it is this push and its worker is `sound`, and otherwise the one to load.

    `loads` says that the active release is fit to return to.
    """
    policy = model.policy or SwitchPolicy()
    manifest, settings, active = model.manifest, origin.settings, history.active if history else None
    # A rollout may have to restore the earlier settings, so there new settings make a new version.
    known = _same_release(history, manifest, settings if origin.rollout else None)
    accuracy = model.accuracy or (known.accuracy if known else None)
    if known and known is active and known.settings == settings and sound:
        return replace(known, accuracy=accuracy, automatic_rollback=None)
    if not (origin.by_hand or policy.allow_breaking):
        _require_not_rolled_back(history, manifest)

    def accept(description: Description, check: CheckResult) -> Release:
        if check.status != PASSED and settings.require_check:
            refuse_skipped_check(check.reason)
        if check.status != PASSED and not manifest.check.waived:
            require_check_kept(active, check.reason)
        version, companions = (known.version, known.companions) if known else (next_version, None)
        pushed = (time.time(), origin.pushed_by, origin.rollout or None)
        probation = None
        if active and (active.version == version or loads):
            probation = active.probation if active.version == version else _probation(active, policy)
        return Release(version, manifest, settings, description, check, *pushed, accuracy, companions, probation)

    return PendingRelease(manifest, settings, accept, policy)


def served_again(release: Release) -> PendingRelease:
    """Live traffic only warns about a return, because that may be the cure for what is wrong with the traffic."""

    def accept(description: Description, check: CheckResult) -> Release:
        return replace(release, description=description, check=check)

    policy = SwitchPolicy(allow_breaking=True)
    return PendingRelease(release.manifest, release.settings, accept, policy, release.check.status == PASSED)


def under_present_limit(release: Release, active: Release) -> Release:
    """Give `release` the current `keep_releases`, because its own older limit could delete newer releases."""
    return replace(release, settings=replace(release.settings, keep_releases=active.settings.keep_releases))


def interface_changes(old: Release, new: Release) -> tuple[str, ...]:
    """What an application that was written for `old` may miss."""
    sides = [(side, getattr(old.description, side), getattr(new.description, side)) for side in ("inputs", "outputs")]
    changes = [
        f"the {side} changed from {'; '.join(map(str, before))} to {'; '.join(map(str, after))}"
        for side, before, after in sides
        if before != after
    ]
    if lost := ", ".join(name for name in old.manifest.attachments if name not in new.manifest.attachments):
        changes.append(f"version {old.version} had {lost} attached, and this one does not")
    return tuple(changes)


def _probation(earlier: Release, policy: SwitchPolicy) -> Optional[Probation]:
    duration_s = DEFAULT_PROBATION_S if policy.probation_s is None else policy.probation_s
    terms = Probation(earlier.version, float(duration_s), policy.allow_breaking, policy.soaked)
    return terms if duration_s or policy.soaked else None


def _require_not_rolled_back(history: Optional[History], manifest: Manifest) -> None:
    """A timer or a registry would otherwise bring a failed release back again and again."""
    for release in history.releases if history else ():
        rollback = release.automatic_rollback
        is_current = history and rollback and (release.version in (rollback.from_version, history.active_version))
        if rollback and is_current and rollback.identity == manifest.identity:
            raise GateFailedError(
                f"this release has failed its probation here before, and {rollback}",
                hint="To try it again, push it without a rollout, or pass --allow-breaking.",
            )


def _same_release(
    history: Optional[History], manifest: Manifest, settings: Optional[DeviceSettings]
) -> Optional[Release]:
    for release in reversed(history.releases) if history else ():
        same = (release.manifest.identity, release.manifest.files) == (manifest.identity, manifest.files)
        if same and settings in (None, release.settings):
            return release
    return None
