"""What the agent knows of one release's live traffic, across the release's workers."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Optional

import numpy as np

from edgehaul_agent.live.agreement import with_nan
from edgehaul_agent.live.drift import Drift, InputDrift
from edgehaul_agent.live.errors import RecentErrors
from edgehaul_agent.live.evidence import Evidence
from edgehaul_agent.live.recent import RecentRequests
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.worker.input_summary import summarize
from edgehaul_agent.worker.statistics import Statistics
from edgehaul_agent.worker.tap_messages import ANSWERED, BEFORE_RUNS, FAILED, STARTED, LiveRequest, TapControls
from edgehaul_core.errors import EdgehaulError
from edgehaul_core.live import DEFAULT_RECENT_REQUESTS, MAX_RECENT_REQUESTS, Probation
from edgehaul_core.messages import TRAFFIC_WINDOW_S, DeviceSettings
from edgehaul_core.tensor_bytes import read_npz

_FEED_LENGTH = 8
_ENOUGH_FAILURES = 5
_SILENT_S, _RECENT_S = 5.0, 600.0


class ReleaseTraffic:
    """`evidence` is set while the release is on probation. `failed_rollback` says why it serves although it failed."""

    def __init__(self, model: str, settings: DeviceSettings, inherited: Iterable[LiveRequest] = ()) -> None:
        self.statistics, self.controls, self.errors = Statistics(), TapControls(), RecentErrors(model)
        limit = DEFAULT_RECENT_REQUESTS if settings.recent_requests is None else settings.recent_requests
        self.recent = RecentRequests(min(limit, MAX_RECENT_REQUESTS), inherited)
        self.evidence: Optional[Evidence] = None
        self.failed_rollback = ""
        self._lock = threading.Lock()
        self._feeds: list[queue.Queue[LiveRequest]] = []
        self._running: dict[int, LiveRequest] = {}
        self._drift: Optional[InputDrift] = None
        self._usual_nan: set[str] = set()
        self._nan: Optional[tuple[str, float]] = None
        self._nan_in_state = False
        self._answered_s = 0.0

    def set_probation(self, terms: Optional[Probation]) -> None:
        self.evidence = Evidence(terms) if terms else None
        self.copy_before_runs(bool(terms and terms.soaked))

    def copy_before_runs(self, wanted: bool) -> None:
        """Have the worker copy every request before it runs, so that the one that ends it can be judged."""
        with self._lock:
            self.controls.set_before_runs(wanted)
            self._running = self._running if wanted else {}

    def take(self, request: LiveRequest, instance: Instance) -> None:
        """Take what the tap of `instance`, the release's worker, has sent."""
        request = replace(request, received_s=time.monotonic())
        if request.kind == STARTED:
            self._started(request)
        elif request.kind == FAILED:
            self.failed(request)
        else:
            self._answered(request, instance)

    def failed(self, request: LiveRequest) -> None:
        self.errors.add(request.error)
        if evidence := self.evidence:
            evidence.suspect(request)

    def worker_lost(self, cause: EdgehaulError, blamed: Collection[int]) -> None:
        """`blamed` are the channels of the requests that ended the worker."""
        running, self._running = self._running, {}
        if blamed:
            self.errors.add(cause.message)
        if evidence := self.evidence:
            culprits = [each for each in running.values() if each.channel in blamed]
            evidence.crashed(cause.message, blamed=bool(blamed) and all(each.inputs for each in culprits))
            for culprit in culprits:
                evidence.suspect(replace(culprit, error=cause.message))
            self.copy_before_runs(True)

    @contextmanager
    def feed(self) -> Iterator[queue.Queue[LiveRequest]]:
        """A queue of more answered requests than are usually copied. One that finds the queue full is left out."""
        feed: queue.Queue[LiveRequest] = queue.Queue(_FEED_LENGTH)
        with self._lock:
            self._feeds = [*self._feeds, feed]
            self.controls.set_eager(True)
        try:
            yield feed
        finally:
            with self._lock:
                self._feeds = [each for each in self._feeds if each is not feed]
                self.controls.set_eager(bool(self._feeds))

    def failing(self) -> Optional[str]:
        """In words, if most live requests fail: those of the last minute, or all of the latest ones."""
        live = self.statistics.live_outcomes()
        if live.failures >= _ENOUGH_FAILURES and 2 * live.failures > live.requests:
            text = f"failed {live.failures} of {live.requests} live requests in the last minute"
        elif live.streak >= _ENOUGH_FAILURES and live.since_success_s > _SILENT_S and live.since_failure_s < _RECENT_S:
            text = f"failed its last {live.streak} live requests"
        else:
            return None
        return ": ".join([text, *(error.text for error in self.errors.latest()[:1])])

    def nan_output(self) -> Optional[str]:
        """An output that held NaN within the last minute, or in the latest answer."""
        if self._nan is None:
            return None
        name, seen_s = self._nan
        return (
            name if time.monotonic() - seen_s < (TRAFFIC_WINDOW_S if self._answered_s > seen_s else _RECENT_S) else None
        )

    def drift(self) -> Optional[Drift]:
        return self._drift.now() if self._drift else None

    def _started(self, request: LiveRequest) -> None:
        """A lane and a channel each hold one request at a time, so their earlier requests have ended."""
        with self._lock:
            others = {lane: each for lane, each in self._running.items() if each.channel != request.channel}
            self._running = {**others, request.lane: request} if self.controls.words[BEFORE_RUNS] else {}

    def _answered(self, request: LiveRequest, instance: Instance) -> None:
        assert request.kind == ANSWERED
        self._drift = self._drift or self._read_samples(instance)
        self._drift.add(request.summaries)
        self._answered_s = request.received_s
        if names := [name for name in request.nan_outputs if name not in self._usual_nan]:
            self._nan = names[0], request.received_s
            if not self._nan_in_state:
                self.failed(replace(request, error=f"its output {names[0]!r} holds NaN"))
        # NaN may stay in a model's state, so only the request that began it says anything about the release.
        self._nan_in_state = instance.keeps_state and bool(names or set(with_nan(request.outputs)) - self._usual_nan)
        if request.inputs is not None:
            self.recent.add(request)
            for feed in self._feeds:
                with suppress(queue.Full):
                    feed.put_nowait(request)

    def _read_samples(self, instance: Instance) -> InputDrift:
        """Learn from the release's check what its inputs are like, and in which outputs NaN is no fault."""
        plan, summaries = instance.manifest.check, []
        with suppress(EdgehaulError, OSError):  # The release may have been retired, and its folder removed.
            for sample in plan.samples:
                if not plan.generated:
                    summaries.append(summarize(read_npz(instance.folder / sample.inputs)))
                    expected = read_npz(instance.folder / sample.expected) if sample.expected else {}
                    self._usual_nan |= {k for k, v in expected.items() if v.dtype.kind == "f" and np.isnan(v).any()}
        return InputDrift(summaries)
