"""Poll delays with jitter and back-off, so that a fleet does not poll in step or overload a recovering registry."""

from __future__ import annotations

import random

JITTER = 0.25
MAX_START_DELAY_S = 300.0
MAX_DOUBLINGS = 4
MAX_BACK_OFF_S = 900.0


def first_delay_s(interval_s: float) -> float:
    """Return a random delay for the first poll, because a whole site starts at once after a power cut."""
    return random.uniform(0, min(interval_s, MAX_START_DELAY_S))


def next_delay_s(interval_s: float, failures: int) -> float:
    """Return the delay before the next poll. `failures` is the number of consecutive polls that had a setback."""
    backed_off_s = min(interval_s * (1 << min(failures, MAX_DOUBLINGS)), MAX_BACK_OFF_S)
    return max(interval_s, backed_off_s) * random.uniform(1 - JITTER, 1 + JITTER)
