"""The shadow run before a switch: the new release gets copies of live requests, in a worker of the lowest priority."""

from __future__ import annotations

import logging
import queue
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Optional

from edgehaul_agent.live.rehearsal import rehearse
from edgehaul_agent.live.replay import Replay, breakage
from edgehaul_agent.live.traffic import ReleaseTraffic
from edgehaul_agent.serving.check import run_check
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.router import ModelRouter
from edgehaul_agent.serving.switch import PendingRelease, memory_shortage
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, EdgehaulError, GateFailedError, blaming
from edgehaul_core.live import SwitchPolicy, TrafficComparison

log = logging.getLogger(__name__)

_POLL_S = 0.1


@dataclass(frozen=True)
class Shadow:
    comparison: Optional[TrafficComparison] = None
    warnings: tuple[str, ...] = ()


def shadow_all(
    candidates: Sequence[PendingRelease], launcher: Launcher, router: ModelRouter, keep_going: KeepGoing
) -> dict[str, Shadow]:
    """Shadow, side by side, the candidates whose policy asks for it. Raises the first refusal."""
    asked = {each.manifest.name: each for each in candidates if each.policy.shadow_s}
    serving = {name: supervisor.traffic for name in asked if (supervisor := router.get(name))}
    results = dict.fromkeys(asked, Shadow(warnings=("nothing was shadowed, as no earlier release serves",)))
    if not serving:
        return results
    if shortage := memory_shortage([asked[name].manifest for name in serving]):
        raise GateFailedError(f"a shadow does not fit in memory beside the serving release ({shortage})")
    refusals: list[EdgehaulError] = []

    def run(name: str) -> None:
        try:
            with blaming(name):
                results[name] = _shadow(asked[name], serving[name], launcher, lambda: keep_going() and not refusals)
        except EdgehaulError as error:
            refusals.append(error)

    with ThreadPoolExecutor(len(serving)) as threads:
        list(threads.map(run, serving))
    if refusals:
        raise refusals[0]
    return results


def _shadow(candidate: PendingRelease, traffic: ReleaseTraffic, launcher: Launcher, keep_going: KeepGoing) -> Shadow:
    policy = candidate.policy
    with closing(launcher.launch(candidate.manifest, candidate.settings, keep_going)) as instance:
        if policy.min_agreement and instance.keeps_state:
            raise GateFailedError(
                "--min-agreement cannot be judged, because the model keeps state or draws random numbers",
                hint="Push it with --shadow alone.",
            )
        run_check(instance, keep_going)
        if not policy.allow_breaking:
            rehearse(instance, traffic.recent.current(), keep_going, allow_breaking=False)
        instance.process.give_way()
        replay = Replay(instance, allow_breaking=policy.allow_breaking)
        deadline = time.monotonic() + (policy.shadow_s or 0)
        with traffic.feed() as feed:
            while time.monotonic() < deadline and not replay.is_over:
                if not keep_going():
                    raise CancelledError("cancelled while shadowing")
                with suppress(queue.Empty):
                    if not (replay.run(feed.get(timeout=_POLL_S), keep_going) or policy.allow_breaking):
                        break
        comparison = replay.comparison(timed=True)
    log.info("shadow: %s", comparison, extra={"model": candidate.manifest.name})
    return Shadow(comparison, breakage(comparison, allowed=policy.allow_breaking) + _judged(comparison, policy))


def _judged(comparison: TrafficComparison, policy: SwitchPolicy) -> tuple[str, ...]:
    idle = f"no live request came during the shadow of {policy.shadow_s:g} s"
    if not comparison.requests and policy.min_agreement:
        hint = "Shadow for longer, or on a device that has traffic."
        raise GateFailedError(f"{idle}, so --min-agreement cannot be judged", hint=hint)
    if comparison.agreement is None:
        return () if comparison.requests else (idle,)
    if comparison.agreement < (policy.min_agreement or 0):
        hint = "If the answers are meant to change that much, lower --min-agreement."
        raise GateFailedError(f"the shadow missed --min-agreement {policy.min_agreement:g}: {comparison}", hint=hint)
    return ()
