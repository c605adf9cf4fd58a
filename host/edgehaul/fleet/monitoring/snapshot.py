"""A snapshot of one device's status, and the order in which snapshots are shown."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from edgehaul.client.status import DeviceStatus
from edgehaul.common.choices import SIMULATOR
from edgehaul_core.messages import DEGRADED, HEALTHY, UNREACHABLE

WAITING = "waiting"
"""The state of a device whose first poll has not finished, or whose source does not respond."""
WORST_FIRST = (UNREACHABLE, DEGRADED, WAITING, HEALTHY)
STALE_S = 15.0
"""How old figures may be before a view shows their age."""


@dataclass(frozen=True)
class DeviceSnapshot:
    """`status` is the result of the latest poll, or None before the first has finished.

    `last_good` is the latest status that the agent itself reported, and `age_s` is its age by the host's clock.
    `backend` comes from the device's file. `lag_s` is how old the source's data may be in normal operation.
    While the file is broken, `groups` and `backend` are those that it last had, if it was ever read.
    """

    name: str
    groups: tuple[str, ...] = ()
    status: DeviceStatus | None = None
    last_good: DeviceStatus | None = None
    age_s: float | None = None
    backend: str | None = None
    lag_s: float = 0.0
    file_is_broken: bool = False

    @property
    def state(self) -> str:
        return self.status.state if self.status else WAITING

    @property
    def answer(self) -> DeviceStatus | None:
        """The status, if the agent answered the latest poll."""
        return None if self.state == UNREACHABLE else self.status

    def is_stale(self, after_s: float) -> bool:
        """Whether `last_good` is older than `after_s`, or a poll has failed since."""
        return self.age_s is not None and (self.answer is None or self.age_s > after_s + self.lag_s)

    @property
    def simulated(self) -> bool:
        """Whether the device's own back end is a simulator, or all its models run on one."""
        models = self.last_good.models if self.last_good else ()
        return self.backend == SIMULATOR or (bool(models) and all(model.simulated for model in models))


def format_age(seconds: float) -> str:
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds // unit_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def worst_first(snapshots: Iterable[DeviceSnapshot]) -> list[DeviceSnapshot]:
    return sorted(snapshots, key=lambda snapshot: (WORST_FIRST.index(snapshot.state), snapshot.name.casefold()))
