"""What a user can say about a rollout."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgehaul.common.parallel import MAX_PARALLEL
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import MAX_TIMEOUT_S

DEFAULT_CANARY = 1
DEFAULT_BATCH = 8


@dataclass(frozen=True, kw_only=True)
class RolloutOptions:
    """`canary` devices change first, and then `batch` at a time.

    With no `max_slowdown_percent`, latency is not measured. Each wave serves for `soak_s` before the next begins.
    Up to `max_unreachable` devices may be left pending; without it, any that are away before their turn.
    """

    canary: int = DEFAULT_CANARY
    batch: int = DEFAULT_BATCH
    max_slowdown_percent: float | None = None
    soak_s: float = 0.0
    max_unreachable: int | None = None

    def __post_init__(self) -> None:
        slowdown = self.max_slowdown_percent
        for value, holds, rule in (
            (self.canary, self.canary >= 0, "--canary must be 0 or more"),
            (self.batch, 0 < self.batch <= MAX_PARALLEL, f"--batch must be from 1 to {MAX_PARALLEL}"),
            (slowdown, slowdown is None or 0 <= slowdown < math.inf, "--max-slowdown must be 0 or more"),
            (self.soak_s, 0 <= self.soak_s <= MAX_TIMEOUT_S, f"--soak must be from 0 to {MAX_TIMEOUT_S:g} s"),
            (self.max_unreachable, (self.max_unreachable or 0) >= 0, "--max-unreachable must be 0 or more"),
        ):
            if not holds:
                raise UsageError(f"{rule}, not {value}")
