"""Rolling several devices back, of which some may never have got the release that is taken away."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from operator import attrgetter

from edgehaul.common.parallel import Outcome, on_each
from edgehaul.deploy.deployment import Deployment, to_deployment
from edgehaul.device import Device
from edgehaul_core.manifest import Manifest
from edgehaul_core.messages import Activation, History


def roll_back(
    names: Sequence[str], connect: Callable[[str], Device], model: str, *, only: bool = False
) -> list[Outcome[Deployment]]:
    """Each device goes one release back, unless it is `behind` another of them, and so is back already."""
    devices: dict[str, Device] = {}

    def read(name: str) -> History:
        devices[name] = held.enter_context(connect(name))
        return devices[name].history(model)

    def step_back(name: str) -> Deployment:
        own = histories[name]
        ahead = next((other for other in histories.values() if behind(own, other)), None)
        if ahead is None:
            return devices[name].rollback(model, only=only)
        result = to_deployment(Activation(own.active, own.active_version, changed=False))
        reason = f"not rolled back, as it already serves what came before {ahead.active.manifest.source.path}"
        return replace(result, warnings=(*result.warnings, reason))

    with ExitStack() as held:
        asked = on_each(names, read)
        histories = {outcome.device: outcome.value for outcome in asked if outcome.value}
        done = {outcome.device: outcome for outcome in on_each(list(histories), step_back)}
    return [done.get(outcome.device) or Outcome(outcome.device, error=outcome.error) for outcome in asked]


def behind(own: History, other: History) -> bool:
    """Whether `other` has moved on from the release that `own` serves. Their versions and clocks do not compare."""
    return _steps_back_to(other, own.active.manifest) < _steps_back_to(own, other.active.manifest)


def _steps_back_to(history: History, manifest: Manifest) -> float:
    """Files tell releases apart across back ends; only where the file has stayed do the options decide."""
    active, kept = history.active.manifest, {release.version: release.manifest for release in history.releases}
    key = attrgetter("identity" if manifest.source.digest == active.source.digest else "source.digest")
    earlier = [key(kept[version]) for version in history.earlier_versions]
    return earlier.index(key(manifest)) if key(manifest) != key(active) and key(manifest) in earlier else math.inf
