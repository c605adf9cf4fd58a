"""The options of a rollout."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgehaul.common.parallel import MAX_PARALLEL
from edgehaul_core.errors import UsageError
from edgehaul_core.manifest import MAX_TIMEOUT_S
from edgehaul_core.options import ROLLOUT

DEFAULT_CANARY = 1
DEFAULT_BATCH = 8


@dataclass(frozen=True, kw_only=True)
class RolloutOptions:
    """`canary` devices change first, and then `batch` at a time.

    With no `max_slowdown_percent`, latency is not measured. Each wave serves for `soak_s` before the next begins.
    Up to `max_unreachable` devices may be left pending. Without that limit, every device that is unreachable before
    its turn is left pending.
    """

    canary: int = ROLLOUT.option(f"Start with K devices; {DEFAULT_CANARY} by default.", "K", default=DEFAULT_CANARY)
    batch: int = ROLLOUT.option(f"Roll out to N at a time; {DEFAULT_BATCH} by default.", "N", default=DEFAULT_BATCH)
    max_slowdown_percent: float | None = ROLLOUT.option("Stop the rollout if a model gets this much slower.", "PERCENT")
    soak_s: float = ROLLOUT.option("Watch each wave of the rollout for errors for this long.", "SECONDS", default=0.0)
    max_unreachable: int | None = ROLLOUT.option("Stop the rollout if more than N devices are unreachable.", "N")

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
