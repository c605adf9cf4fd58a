"""One subscription's state, which its thread, changes by hand and health reports share."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Optional

from edgehaul_agent.following.ledger import Entry, Verdict
from edgehaul_core.reports import CURRENT, FAILED, HELD, REFUSED, UNREACHABLE, UPDATING, WAITING, Following

log = logging.getLogger(__name__)

LONG_OUTAGE_INTERVALS = 10
MIN_LONG_OUTAGE_S = 60.0


class Track:
    """`progress` is stored, through `save`, and the rest lasts as long as the agent.

    `activity` says what a poll is doing, and `setback` why the last one must be repeated.
    """

    def __init__(self, entry: Entry, lock: threading.RLock, save: Callable[[], None]) -> None:
        self.subscription, self.progress = entry.subscription, entry.progress
        self.lock = lock
        self.ended = threading.Event()
        self.activity: Optional[str] = None
        self.setback: Optional[Verdict] = None
        self._save = save
        self._polled = False
        self._contact_unix_s: Optional[float] = None
        self._silent_since_s = time.monotonic()

    def note(self, **changes: Any) -> None:
        """Change the progress. A subscription that has ended keeps none."""
        with self.lock:
            before, self.progress = self.progress, replace(self.progress, **changes)
            if self.progress != before and not self.ended.is_set():
                self._save()

    def answered(self) -> None:
        self._contact_unix_s, self._silent_since_s = time.time(), time.monotonic()

    def poll_ended(self, setback: Optional[Verdict]) -> None:
        with self.lock:
            before, self.setback = self.setback, setback
            self.activity, self._polled = None, True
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
        if not self.progress.held:
            return None
        return (
            f"{self.progress.model!r} follows {self.subscription.address}; the change by hand holds until "
            "a new release is published there for this device, or `deploy follow` is run again"
        )

    def faults(self) -> list[str]:
        """A short outage is none."""
        long_s = max(LONG_OUTAGE_INTERVALS * self.subscription.interval_s, MIN_LONG_OUTAGE_S)
        degrading = [FAILED, REFUSED, *[UNREACHABLE] * (time.monotonic() - self._silent_since_s > long_s)]
        return [
            f"following {self.subscription.address} ({verdict.state}): {verdict.detail}"
            for verdict in (self.progress.verdict, self.setback)
            if verdict and verdict.state in degrading
        ]

    def _verdict(self) -> Verdict:
        progress = self.progress
        if self.activity and not progress.held:
            return Verdict(UPDATING, self.activity)
        if self.setback:
            return self.setback
        if progress.verdict and progress.verdict.state != WAITING:
            return progress.verdict
        if hold := self.hold():
            return Verdict(HELD, hold)
        if progress.verdict:
            return progress.verdict
        if progress.taken and progress.taken.publication == progress.selected:
            return Verdict(CURRENT, f"it runs the release for {progress.taken.manifest.backend}")
        return Verdict(WAITING, "the first poll has not ended")
