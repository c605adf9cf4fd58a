"""A source for the monitor that reads the whole fleet from Prometheus in at most four requests."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil

from edgehaul.client.status import DeviceStatus, date_of
from edgehaul.common.choices import SIMULATOR
from edgehaul.device import Device
from edgehaul.fleet.monitoring.history import Series
from edgehaul.fleet.monitoring.prometheus import queries
from edgehaul.fleet.monitoring.prometheus.api import Api
from edgehaul.fleet.monitoring.prometheus.decode import Report, reports_of, series_of
from edgehaul.fleet.monitoring.snapshot import DeviceSnapshot
from edgehaul_core.errors import EdgehaulError, NotFoundError, UnreachableError, UsageError
from edgehaul_core.messages import DEGRADED, UNREACHABLE
from edgehaul_core.metrics.settings import LONGEST_SILENCE_S
from edgehaul_core.suggestions import suggest

log = logging.getLogger(__name__)

LOST_AFTER_S = 180.0
MAX_DEVICES = 5000
MAX_LOOKED_UP = 500
"""The most silent devices whose history one refresh looks up."""
LOOK_UP_PAUSE_S = 600.0
"""How long to wait after a failed look-up before trying another."""
_CHART_POINTS, _FINEST_STEP_S = 360, 10


class PrometheusSource:
    """Watches the named devices and groups or, with neither, every device that has recently reported to Prometheus.

    A device is unreachable once its series have ended, or its last sample is older than `lost_after_s`.
    """

    intervals_per_refresh = 1

    def __init__(
        self,
        api: Api,
        devices: Sequence[str] = (),
        groups: Sequence[str] = (),
        lost_after_s: float = LOST_AFTER_S,
        excluded: Sequence[str] = (),
    ) -> None:
        if not 0 < lost_after_s <= queries.LOOKBACK_S:
            hint = f"Give more than 0 seconds, and at most the {queries.LOOKBACK_S} that Prometheus looks back."
            raise UsageError(f"--lost-after is {lost_after_s:g} s", hint=hint)
        if not all((*devices, *groups)):
            raise UsageError("the name of a device or group is empty")
        self.origin: str | None = api.name
        self._api, self._devices, self._groups, self._lost_after_s = api, devices, groups, lost_after_s
        self._excluded = {name.casefold() for name in excluded}
        self._on_snapshot: Callable[[DeviceSnapshot], None] = lambda _: None
        self._reports: dict[str, tuple[Report, float]] = {}
        self._looked_up: set[str] = set()
        self._next_look_up_s = 0.0
        self._has_read = self._has_failed = False
        self._lost: set[str] = set()
        self._grace_until_s: float | None = None
        # Replaced, never modified, so that readers need no lock. The ages are as of the monotonic time in the pair.
        self._seen: tuple[list[DeviceSnapshot], float] = ([], 0.0)

    def start(self, interval_s: float, on_snapshot: Callable[[DeviceSnapshot], None]) -> None:
        self._on_snapshot = on_snapshot

    def refresh(self) -> None:
        """Read the fleet. After a failure, each device has no current status and keeps only its last known data."""
        try:
            self._seen = (self._with_grace_period(self._read()), time.monotonic())
        except Exception:
            self._seen = ([replace(seen, status=None) for seen in self._seen[0]], self._seen[1])
            self._looked_up.clear()
            self._has_failed = True
            raise
        self._has_read, self._has_failed = True, False
        for snapshot in self._seen[0]:
            if snapshot.status:
                self._on_snapshot(snapshot)

    def stop(self) -> None:
        self._on_snapshot = lambda _: None

    def wait_for_first_round(self, timeout_s: float | None) -> bool:
        return True

    def snapshots(self) -> list[DeviceSnapshot]:
        snapshots, read = self._seen
        since_s = time.monotonic() - read
        return [seen if seen.age_s is None else replace(seen, age_s=seen.age_s + since_s) for seen in snapshots]

    def device(self, name: str) -> Device:
        raise UnreachableError(f"{name} is known only from {self.origin}")

    def series(self, name: str, since_unix_s: float) -> list[Series] | None:
        now = int(time.time())
        step_s = max(ceil((now - since_unix_s) / _CHART_POINTS), _FINEST_STEP_S)
        times = range(now - step_s * int((now - since_unix_s) // step_s), now + 1, step_s)
        return series_of(self._api.query_range(queries.charts(queries.one_of("device", [name]), step_s), times), times)

    def _read(self) -> list[DeviceSnapshot]:
        names = self._device_names()
        matcher = queries.one_of("device", names) if self._devices or self._groups else queries.EVERY_DEVICE
        present = reports_of(self._api.query(queries.facts(matcher)), self._api.query(queries.figures(matcher)))
        self._reports = {name: self._reports[name] for name in names if name in self._reports}
        self._remember(present)
        reporting = {name for name, report in present.items() if report.status}
        self._looked_up &= set(names) - reporting
        self._look_up(sorted(set(names) - reporting - self._looked_up)[:MAX_LOOKED_UP])
        return self._chosen([self._snapshot(name, present.get(name)) for name in names])

    def _look_up(self, silent: Sequence[str]) -> None:
        """Look up the last reports of silent devices. This is the heaviest query, and its failure is only logged."""
        if not silent or time.monotonic() < self._next_look_up_s:
            return
        try:
            self._remember(reports_of(self._api.query(queries.past_facts(queries.one_of("device", silent)))))
        except EdgehaulError as error:
            self._next_look_up_s = time.monotonic() + LOOK_UP_PAUSE_S
            log.warning("the past of silent devices is not shown: %s", error.message)
        else:
            self._looked_up.update(silent)

    def _with_grace_period(self, snapshots: list[DeviceSnapshot]) -> list[DeviceSnapshot]:
        """After an outage of Prometheus, give newly silent devices no state until they have had time to write again.

        Further failures do not extend that time. Otherwise a Prometheus that fails often would hide every dead device.
        """
        if self._has_failed and self._grace_until_s is None:
            self._grace_until_s = time.monotonic() + LONGEST_SILENCE_S
        silent = {seen.name for seen in snapshots if seen.state == UNREACHABLE}
        if self._grace_until_s is None or time.monotonic() >= self._grace_until_s:
            self._grace_until_s, self._lost = None, silent
        self._lost &= silent
        excused = silent - self._lost
        return [replace(seen, status=None) if seen.name in excused else seen for seen in snapshots]

    def _device_names(self) -> list[str]:
        selectors = queries.roster(self._devices, self._groups)
        names = self._api.label_values("device", selectors, time.time() - queries.MEMORY_S)
        if len(names) > MAX_DEVICES:
            message = f"{self.origin} has {len(names)} such devices, and at most {MAX_DEVICES} are shown at once"
            raise EdgehaulError(message, hint="Choose fewer with --group.")
        return names

    def _remember(self, reports: dict[str, Report]) -> None:
        """Keep each device's latest report. On a tie, keep the one already stored, which has the figures."""
        now = time.monotonic()
        for name, report in reports.items():
            kept = self._reports[name][0] if name in self._reports else None
            if kept is None or kept.unix_s is None or (report.unix_s or 0) > kept.unix_s:
                self._reports[name] = (report, now)

    def _snapshot(self, name: str, present: Report | None) -> DeviceSnapshot:
        report, read = self._reports.get(name) or (Report(()), 0.0)
        age_s = None if report.age_s is None else report.age_s + time.monotonic() - read
        if present and present.status and (present.age_s or 0) <= self._lost_after_s:
            report, status, age_s = present, present.status, present.age_s
            if len(live := sorted(key for key, age in present.ages_s.items() if age <= self._lost_after_s)) > 1:
                status = _with_name_conflict(status, live)
        elif report.unix_s is not None:
            status = DeviceStatus(UNREACHABLE, (f"it has not reported since {date_of(report.unix_s)}",))
        elif name in self._looked_up:
            status = DeviceStatus(UNREACHABLE, (f"it has not reported for {queries.MEMORY_S // 86_400} days, if ever",))
        else:
            status = DeviceStatus(UNREACHABLE, ("it has stopped reporting",))
        backend = SIMULATOR if report.simulated else None
        return DeviceSnapshot(name, report.groups, status, report.status, age_s, backend, self._lost_after_s)

    def _chosen(self, snapshots: list[DeviceSnapshot]) -> list[DeviceSnapshot]:
        """Filter by the current groups, because Prometheus's index still lists a device under a group it has left."""
        devices, groups = ({name.casefold() for name in names} for names in (self._devices, self._groups))

        def groups_of(seen: DeviceSnapshot) -> set[str]:
            return set(map(str.casefold, seen.groups)) if seen.name in self._reports else groups

        known = {seen.name.casefold() for seen in snapshots}
        # A device outside the chosen ones was not asked for, so a name can be checked only against the whole fleet.
        if (unknown := self._excluded - known) and not (devices or groups or self._has_read):
            raise NotFoundError(f"{self.origin} has no device {min(unknown)!r}", hint=suggest(min(unknown), known))
        if devices or groups:
            snapshots = [seen for seen in snapshots if seen.name.casefold() in devices or groups & groups_of(seen)]
        absent = [f"named {name!r}" for name in sorted(devices - {seen.name.casefold() for seen in snapshots})]
        absent += [f"in the group {name!r}" for name in sorted(groups.difference(*map(groups_of, snapshots)))]
        if absent and not self._has_read:  # On the first read this is probably a typo; later, a group has emptied.
            raise NotFoundError(f"{self.origin} has no device {absent[0]}", hint="Without a name, all are shown.")
        left = [seen for seen in snapshots if seen.name.casefold() not in self._excluded]
        if snapshots and not (left or self._has_read):
            raise NotFoundError("--exclude leaves no device", hint="Exclude fewer, or choose others.")
        return left


def _with_name_conflict(status: DeviceStatus, device_ids: Sequence[str]) -> DeviceStatus:
    some = ", ".join(device_id[:12] for device_id in device_ids[:3])
    reason = f"{len(device_ids)} devices report under this name, such as {some}; give each its own"
    return replace(
        status, state=DEGRADED, reasons=(*status.reasons, reason), reason_codes=(*status.reason_codes, "name_shared")
    )
