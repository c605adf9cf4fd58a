"""Rolling several devices back, of which some may never have got the release that is taken away."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from edgehaul.device import Device
from edgehaul.fleet.parallel import Outcome, on_each
from edgehaul_core.manifest import Manifest
from edgehaul_core.reports import History

if TYPE_CHECKING:
    from edgehaul.deploying.deployment import Deployment


def roll_back(names: Sequence[str], connect: Callable[[str], Device], model: str) -> list[Outcome[Deployment]]:
    """Each device goes one release back, unless it is `behind` another of them, and so is back already."""
    devices: dict[str, Device] = {}

    def read(name: str) -> History:
        devices[name] = held.enter_context(connect(name))
        return devices[name].history(model)

    def step_back(name: str) -> Deployment:
        own = histories[name]
        ahead = next((other for other in histories.values() if behind(own, other)), None)
        if ahead is None:
            return devices[name].rollback(model)
        result = devices[name].rollback(model, to=own.active_version)
        reason = f"not rolled back, as it already serves what came before {ahead.active.manifest.source.path}"
        return replace(result, warnings=(*result.warnings, reason))

    with ExitStack() as held:
        asked = on_each(names, read)
        histories = {outcome.device: outcome.value for outcome in asked if outcome.value}
        done = {outcome.device: outcome for outcome in on_each(list(histories), step_back)}
    return [done.get(outcome.device) or Outcome(outcome.device, error=outcome.error) for outcome in asked]


def behind(own: History, other: History) -> bool:
    """Whether `other` has moved on from the release that `own` serves. Their versions and clocks do not compare."""
    return _has_replaced(other, own.active.manifest) and not _has_replaced(own, other.active.manifest)


def _has_replaced(history: History, manifest: Manifest) -> bool:
    """Files tell releases apart across back ends; only where the file has stayed do the options decide."""
    active = history.active.manifest
    older = [release.manifest for release in history.releases if release.version < history.active_version]
    if manifest.source.digest != active.source.digest:
        return any(one.source.digest == manifest.source.digest for one in older)
    return manifest.identity != active.identity and any(one.identity == manifest.identity for one in older)
