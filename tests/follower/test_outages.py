"""When a registry's failures degrade its follower."""

import threading
from types import SimpleNamespace

from edgehaul_agent.follower import state
from edgehaul_agent.follower.subscription_store import PollResult, SubscriptionProgress
from edgehaul_core.registry.subscription import Subscription


def test_downloads_that_always_fail_degrade_although_the_tag_answers(monkeypatch):
    clock = SimpleNamespace(now_s=1.0)
    monkeypatch.setattr(state, "time", SimpleNamespace(monotonic=lambda: clock.now_s, time=lambda: clock.now_s))
    entry = SimpleNamespace(
        subscription=Subscription("oci://127.0.0.1/net:v1", ("key",)), progress=SubscriptionProgress()
    )
    follower = state.SubscriptionState(entry, threading.RLock(), lambda: None, None)
    broken = PollResult("unreachable", "no blob")

    def degrades(setback):
        clock.now_s += 400
        follower.answered()
        follower.poll_ended(setback)
        return bool(follower.faults())

    assert [degrades(each) for each in (broken, broken, broken, None, broken)] == [False, False, True, False, False]
