"""Transfer rates, as people write them."""

from __future__ import annotations

import math
import re

from edgehaul_core.errors import UsageError

MIN_BYTES_PER_S = 1024
_RATE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*(?:/\s*s\s*)?", re.ASCII)
# As in rsync: K and KiB count in 1024s, KB in 1000s, and a bare number is KiB.
_BYTES_IN = {"": 1024.0, "b": 1.0, "bit": 1 / 8} | {
    prefix + suffix: base**power / per_byte
    for power, prefix in enumerate("kmg", start=1)
    for suffix, base, per_byte in (("", 1024, 1), ("ib", 1024, 1), ("b", 1000, 1), ("bit", 1000, 8))
}


def parse_rate(text: str) -> float:
    """Parse a rate such as `500K`, `2MB` or `10Mbit` into bytes per second."""
    match = _RATE.fullmatch(text.lower())
    if not match or match[2] not in _BYTES_IN:
        raise UsageError(
            f"--bwlimit is {text!r:.60}, which is not a rate",
            hint="Write it like 500K, 2M or 10Mbit; a bare number is KiB/s.",
        )
    rate = float(match[1]) * _BYTES_IN[match[2]]
    require_rate(rate)
    return rate


def require_rate(bytes_per_s: float) -> None:
    if not isinstance(bytes_per_s, int | float):
        raise UsageError(f"bwlimit_bytes_per_s is {bytes_per_s!r:.60}", hint="Give a number.")
    if not MIN_BYTES_PER_S <= bytes_per_s < math.inf:
        raise UsageError(
            f"--bwlimit must be finite and at least 1 KiB/s, not {bytes_per_s:g} bytes per second",
            hint="For no limit, leave it out.",
        )
