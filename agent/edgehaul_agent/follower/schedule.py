"""When to poll, so that a fleet neither beats in step nor storms a registry that is coming back."""

from __future__ import annotations

import random

JITTER = 0.25
MAX_START_DELAY_S = 300.0
MAX_DOUBLINGS = 4
MAX_BACK_OFF_S = 900.0


def first_delay_s(interval_s: float) -> float:
    """After a start, which a power cut's end gives to a whole site at once."""
    return random.uniform(0, min(interval_s, MAX_START_DELAY_S))


def next_delay_s(interval_s: float, failures: int) -> float:
    """`failures` counts the polls in a row that must be repeated."""
    backed_off_s = min(interval_s * (1 << min(failures, MAX_DOUBLINGS)), MAX_BACK_OFF_S)
    return max(interval_s, backed_off_s) * random.uniform(1 - JITTER, 1 + JITTER)
