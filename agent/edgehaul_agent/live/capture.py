"""Hands live requests to whoever manages the device."""

from __future__ import annotations

import logging
import queue
import time
from collections.abc import Generator, Hashable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Optional

from edgehaul_agent.serving.supervisor import Supervisor
from edgehaul_agent.worker.tap_messages import LiveRequest
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import AccessDeniedError
from edgehaul_core.tensors import Tensors

log = logging.getLogger(__name__)

_POLL_S = 0.1


def capture(
    supervisor: Supervisor, count: Optional[int], wait_s: float, keep_going: KeepGoing
) -> Generator[Tensors, None, None]:
    """The inputs of `count` distinct requests: those that are kept, and then those that come within `wait_s`.

    With no `count`, those that are kept; if there are none, the first that comes.
    """
    traffic, seen = supervisor.traffic, set[Hashable]()
    if not traffic.recent.limit:
        raise AccessDeniedError(
            f"the device keeps no live requests of {supervisor.release.manifest.name!r}",
            hint="Raise `recent_requests` in its device file, and push the model again.",
        )

    log.info("live requests are being captured", extra={"model": supervisor.release.manifest.name})

    def arriving(feed: queue.Queue[LiveRequest]) -> Iterator[LiveRequest]:
        deadline = time.monotonic() + wait_s
        while time.monotonic() < deadline and keep_going() and not supervisor.is_retired:
            with suppress(queue.Empty):
                yield feed.get(timeout=_POLL_S)

    def is_new(request: LiveRequest) -> bool:
        known = (mark := (request.form, request.checksums or id(request))) in seen
        seen.add(mark)
        return not known

    with traffic.feed() as feed:
        kept = traffic.recent.current()[::-1]
        for request in islice(filter(is_new, chain(kept, arriving(feed))), count or len(kept) or 1):
            yield request.inputs or {}
