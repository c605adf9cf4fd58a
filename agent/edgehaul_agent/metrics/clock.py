"""The time stamps of metric samples.

Prometheus refuses old samples. It accepts samples from the future, but then refuses those of every other sender. A
device whose clock is wrong, as is common on boards with no battery, therefore uses the receiver's clock.
"""

from __future__ import annotations

import time
from typing import Optional

from edgehaul_agent.metrics.log_once import LogOnce

TOLERANCE_S = 20.0
_DRIFT_S = 2.0


def uptime_s() -> float:
    """Return the time since boot, which never jumps and includes time spent suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Clock:
    """`error_s` is how far the device's clock is ahead: 0 within the tolerance, and None if that is not known."""

    def __init__(self) -> None:
        self.is_set = False
        self.error_s: Optional[float] = None
        self._boot_unix_s = 0.0
        self._complaint = LogOnce()

    def set(self, receiver_unix_s: Optional[float]) -> None:
        """Set the clock from the date in the receiver's response. A response with no date keeps an earlier setting."""
        if receiver_unix_s is None and self.error_s is not None:
            return
        now = time.time()
        if receiver_unix_s is not None and abs(now - receiver_unix_s) > TOLERANCE_S:
            self.error_s, now = round(now - receiver_unix_s), receiver_unix_s
            self._complaint.make(
                f"the device's clock is {abs(self.error_s):.0f} s {'ahead of' if self.error_s > 0 else 'behind'} "
                "the metrics receiver's, whose time the samples now carry; set the clock",
                "wrong",
            )
        elif receiver_unix_s is not None:
            self.error_s = 0
            self._complaint.withdraw("the device's clock agrees with the metrics receiver's again")
        boot_unix_s = now - uptime_s()
        if not self.is_set or abs(boot_unix_s - self._boot_unix_s) > _DRIFT_S:
            self._boot_unix_s, self.is_set = boot_unix_s, True

    def unix_ms(self, at_uptime_s: float) -> int:
        boot_unix_s = self._boot_unix_s if self.is_set else time.time() - uptime_s()
        return round((boot_unix_s + at_uptime_s) * 1000)
