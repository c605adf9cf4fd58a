"""What a rollout is asked to do: for each of its models, the devices and the gates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from edgehaul.fleet.rollouts.options import RolloutOptions
from edgehaul.release.provider import ReleaseProvider

Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class RolloutPart:
    """The parts that name one device switch together there. Each keeps its own canaries and latency limit.

    A `bound` part belongs with the others even where it does not change, which matters to a rollback. One that is not
    `due` is current on every device that has answered, and has no say in the rollout's pace.
    """

    provider: ReleaseProvider
    devices: tuple[str, ...]
    options: RolloutOptions
    bound: bool = True
    due: bool = True


def strictest(parts: Sequence[RolloutPart]) -> RolloutOptions:
    options = [part.options for part in parts if part.due]
    return RolloutOptions(
        canary=max(each.canary for each in options),
        batch=min(each.batch for each in options),
        max_slowdown_percent=_lowest(each.max_slowdown_percent for each in options),
        soak_s=max(each.soak_s for each in options),
        max_unreachable=_lowest(each.max_unreachable for each in options),
    )


def devices_of(parts: Sequence[RolloutPart]) -> list[str]:
    return list(dict.fromkeys(name for part in parts for name in part.devices))


def sharing_devices(parts: Sequence[RolloutPart]) -> list[list[RolloutPart]]:
    """Sort the parts into rollouts, so that no device is in two. The parts keep their order."""
    groups: list[list[int]] = []
    for number, part in enumerate(parts):
        joined = [group for group in groups if any(set(part.devices) & set(parts[other].devices) for other in group)]
        groups = [group for group in groups if group not in joined]
        groups.append([*sorted(other for group in joined for other in group), number])
    return [[parts[number] for number in group] for group in sorted(groups)]


def _lowest(limits: Iterable[Number | None]) -> Number | None:
    return min((limit for limit in limits if limit is not None), default=None)
