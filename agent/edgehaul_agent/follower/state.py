"""The state of one subscription, shared by its polling thread, manual changes and health reports."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Optional

from edgehaul_agent.follower.manual_overrides import number_at
from edgehaul_agent.follower.subscription_store import Entry, Hold, PollResult
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_core.live import AutomaticRollback
from edgehaul_core.messages import CURRENT, FAILED, HELD, REFUSED, UNREACHABLE, UPDATING, WAITING, Following

log = logging.getLogger(__name__)

LONG_OUTAGE_INTERVALS = 10
MIN_LONG_OUTAGE_S = 60.0


class SubscriptionState:
    """`progress` is stored by calling `save`; everything else is kept only in memory.

    `activity` says what the current poll is doing, and `setback` why the last poll must be repeated.
    """

    def __init__(self, entry: Entry, lock: threading.RLock, save: Callable[[], None], router: ModelRouter) -> None:
        self.subscription, self.progress = entry.subscription, entry.progress
        self.lock = lock
        self.ended = threading.Event()
        self.activity: Optional[str] = None
        self.setback: Optional[PollResult] = None
        self._save, self._router = save, router
        self._polled = False
        self._changed_at_s: dict[str, float] = {}
        self._contact_unix_s: Optional[float] = None
        self._outage_since_s: Optional[float] = None

    def note(self, **changes: Any) -> None:
        """Update the progress, and save it unless the subscription has ended."""
        with self.lock:
            before, self.progress = self.progress, replace(self.progress, **changes)
            if self.progress != before and not self.ended.is_set():
                self._save()

    def begin_hold(self, name: str) -> None:
        """Record a manual change to the model, and clear the last verdict.

        The user is taken to have dealt with a release that failed. A refused release is detected again by the next
        poll.
        """
        with self.lock:
            self._changed_at_s[name], self.activity = time.monotonic(), None
            others = (hold for hold in self.progress.holds if hold.model != name)
            self.note(holds=(*others, Hold(name, time.time())), verdict=None, digest=None)

    def place_hold(self, name: str, edition: int) -> None:
        """Record that the tag held `edition` at the manual change. An edition below the floor is an ignored replay."""
        with self.lock:
            if edition >= (self.progress.floor or 0):
                holds = (replace(hold, after=edition) if hold.model == name else hold for hold in self.progress.holds)
                self.note(holds=tuple(holds), digest=None)

    def date_hold(self, registry_lead_s: float) -> None:
        """If the tag could not be read at the manual change, estimate its edition from the age of the hold."""
        with self.lock:
            if (hold := self.progress.hold) and hold.after is None:
                # The monotonic clock is preferred, because unlike the date it is never adjusted.
                changed_at_s = self._changed_at_s.get(hold.model)
                age_s = time.time() - hold.unix_s if changed_at_s is None else time.monotonic() - changed_at_s
                self.place_hold(hold.model, max(number_at(age_s, registry_lead_s), self.progress.floor or 0))

    def answered(self) -> None:
        self._contact_unix_s = time.time()

    def poll_ended(self, setback: Optional[PollResult]) -> None:
        with self.lock:
            before, self.setback = self.setback, setback
            self.activity, self._polled = None, True
            in_outage = setback is not None and setback.state == UNREACHABLE
            self._outage_since_s = (self._outage_since_s or time.monotonic()) if in_outage else None
        if setback and not (before and before.state == setback.state):
            self.log(logging.WARNING, setback.detail)
        elif before and not setback and before.state == UNREACHABLE:
            self.log(logging.INFO, "the registry answers again")

    def log(self, level: int, text: str) -> None:
        log.log(level, "following %s: %s", self.subscription.address, text, extra={"model": self.progress.model})

    def status(self) -> Following:
        with self.lock:
            verdict, progress = self._verdict(), self.progress
            return Following(
                address=self.subscription.address,
                state=verdict.state,
                detail=verdict.detail,
                model=progress.model,
                last_contact_unix_s=self._contact_unix_s,
                interval_s=self.subscription.interval_s,
                edition=progress.floor,
                polled=self._polled,
                hold=self.hold(),
            )

    def hold(self) -> Optional[str]:
        if not self.progress.hold:
            return None
        return (
            f"{self.progress.model!r} follows {self.subscription.address}; the manual change holds until "
            "a new release is published there for this device, or `deploy follow` is run again"
        )

    def rollback(self) -> Optional[AutomaticRollback]:
        """The device's own return from the release that was taken, while that is why another one serves."""
        taken = self.progress.taken
        supervisor = self._router.get(taken.manifest.name) if taken else None
        rollback = supervisor.release.automatic_rollback if supervisor else None
        return rollback if taken and rollback and rollback.identity in (taken.manifest.identity, "") else None

    def faults(self) -> list[str]:
        """Return the faults for the health report.

        Only a long outage is a fault. An outage lasts until a whole poll succeeds, including its downloads.
        """
        long_s = max(LONG_OUTAGE_INTERVALS * self.subscription.interval_s, MIN_LONG_OUTAGE_S)
        since_s = self._outage_since_s
        degrading = [FAILED, REFUSED, *[UNREACHABLE] * (since_s is not None and time.monotonic() - since_s > long_s)]
        return [
            f"following {self.subscription.address} ({verdict.state}): {verdict.detail}"
            for verdict in (self.progress.verdict, self.setback)
            if verdict and verdict.state in degrading
        ]

    def _verdict(self) -> PollResult:
        progress = self.progress
        if self.activity:
            return PollResult(UPDATING, self.activity)
        if self.setback:
            return self.setback
        if progress.verdict and progress.verdict.state != WAITING:
            return progress.verdict
        if hold := self.hold():
            return PollResult(HELD, hold)
        if progress.verdict:
            return progress.verdict
        if progress.taken and (rollback := self.rollback()):
            return PollResult(FAILED, f"edition {progress.taken.publication} failed its probation, and {rollback}")
        if progress.taken and progress.taken.publication == progress.selected:
            return PollResult(CURRENT, f"it runs the release for {progress.taken.manifest.backend}")
        return PollResult(WAITING, "the first poll has not ended")
