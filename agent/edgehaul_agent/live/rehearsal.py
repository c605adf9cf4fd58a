"""The rehearsal before a switch: the new release answers the recent requests of the one that serves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Optional

from edgehaul_agent.live.replay import Replay, breakage
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.worker.tap_messages import LiveRequest
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.live import TrafficComparison


@dataclass(frozen=True)
class Rehearsal:
    """`answered` are the requests with the new release's answers, which become its own recent ones."""

    comparison: Optional[TrafficComparison] = None
    warnings: tuple[str, ...] = ()
    answered: Sequence[LiveRequest] = ()


def rehearse(
    instance: Instance, requests: Sequence[LiveRequest], keep_going: KeepGoing, *, allow_breaking: bool
) -> Rehearsal:
    """Raises CheckFailedError if a request fails, unless `allow_breaking`. The worker may then have ended."""
    if not requests:
        return Rehearsal()
    replay = Replay(instance, allow_breaking=allow_breaking)
    answers = [replay.run(request, keep_going) for request in requests if not replay.is_over]
    comparison = replay.comparison(timed=False)
    warnings = breakage(comparison, allowed=allow_breaking)
    if not replay.is_over:
        instance.forget_runs(keep_going)
    return Rehearsal(comparison, warnings, list(filter(None, answers)))
