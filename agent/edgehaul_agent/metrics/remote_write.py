"""Sends metrics by Prometheus remote write 1.0, and buffers them through short outages."""

from __future__ import annotations

import logging
import random
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Optional

from edgehaul_agent.metrics.clock import Clock, uptime_s
from edgehaul_agent.metrics.encoding import STALE, Series, bits_of, write_request
from edgehaul_agent.metrics.log_once import LogOnce
from edgehaul_agent.metrics.remote_write_client import Answer, Receiver
from edgehaul_core.errors import UnreachableError
from edgehaul_core.messages import Metrics
from edgehaul_core.metrics.families import MetricSample
from edgehaul_core.metrics.settings import DEFAULT_INTERVAL_S, LONGEST_BACK_OFF_S

log = logging.getLogger(__name__)

MAX_ROUNDS = 60
MAX_AGE_S = 45 * 60
"""Prometheus refuses a whole write for one sample that is an hour old."""
_SAMPLES_A_WRITE = 2000
_JITTER = 0.1
_LONGEST_START_S = 15.0
_FAREWELL_S = 1.0


@dataclass(frozen=True)
class _Round:
    uptime_s: float
    series: tuple[Series, ...] = ()
    bits: Sequence[int] = ()


class Writer:
    """`collect` is called with the clock's error. `labels` are added to every series, as a scrape would do."""

    def __init__(
        self, metrics: Metrics, labels: dict[str, str], collect: Callable[[Optional[float]], Iterable[MetricSample]]
    ) -> None:
        self._receiver, self._labels, self._collect = Receiver(metrics), labels, collect
        self._interval_s = metrics.interval_s or DEFAULT_INTERVAL_S
        self._clock, self._complaint = Clock(), LogOnce()
        self._waiting: deque[_Round] = deque(maxlen=MAX_ROUNDS)
        self._known: dict[Series, Series] = {}
        self._live: frozenset[Series] = frozenset()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="remote-write", daemon=True)

    def start(self) -> None:
        log.info("metrics go to %s every %g s", self._receiver.host, self._interval_s)
        self._thread.start()

    def close(self) -> None:
        """Stop, and mark all series as stale if the receiver responds quickly enough."""
        self._closing.set()
        self._thread.join(_FAREWELL_S)

    def sample(self) -> None:
        values = {self._series_of(s): bits_of(s.value) for s in self._collect(self._clock.error_s)}
        # Buffered rounds share their labels, so each sample takes only 16 bytes.
        self._known = {series: self._known.get(series, series) for series in values}
        self._waiting.append(_Round(uptime_s(), tuple(self._known.values()), array("Q", values.values())))

    def flush(self) -> bool:
        """Send the buffered rounds, oldest first. Return False if some could not be sent."""
        try:
            if not self._clock.is_set:
                self._post(write_request({}))
            while self._waiting and uptime_s() - self._waiting[0].uptime_s > MAX_AGE_S:
                self._waiting.popleft()
            while self._waiting:
                self._send(max(1, _SAMPLES_A_WRITE // max(1, len(self._waiting[0].series))))
        except UnreachableError as error:
            self._complaint.make(f"metrics do not reach {self._receiver.host}: {error.message}", "outage")
            return False
        return True

    def _work(self) -> None:
        pause_s = random.uniform(0, min(self._interval_s, _LONGEST_START_S))
        back_off_s = next_try_s = 0.0
        with closing(self._receiver):
            while not self._closing.wait(pause_s):
                try:
                    self.sample()
                    if uptime_s() >= next_try_s:
                        longer_s = min(2 * back_off_s or self._interval_s / 2, LONGEST_BACK_OFF_S)
                        back_off_s = 0.0 if self.flush() else longer_s
                        next_try_s = uptime_s() + back_off_s
                except Exception as error:  # noqa: BLE001  Nothing would restart this thread.
                    self._complaint.make(f"metrics cannot be sent: {error!r:.200}")
                pause_s = self._interval_s * random.uniform(1 - _JITTER, 1 + _JITTER)
            if self._live and not back_off_s:
                self._waiting.append(_Round(uptime_s()))
                with suppress(UnreachableError):
                    self._send(len(self._waiting))

    def _send(self, most_rounds: int) -> None:
        rounds, live = list(islice(self._waiting, most_rounds)), self._live
        points: dict[Series, list[tuple[int, int]]] = defaultdict(list)
        unix_ms = 0
        for taken in rounds:
            unix_ms = max(unix_ms + 1, self._clock.unix_ms(taken.uptime_s))
            for series in live.difference(taken.series):
                points[series].append((unix_ms, STALE))
            for series, bits in zip(taken.series, taken.bits):
                points[series].append((unix_ms, bits))
            live = frozenset(taken.series)
        answer = self._post(write_request(points))
        for _ in rounds:
            self._waiting.popleft()
        if 200 <= answer.status < 300:
            self._live = live
            self._complaint.withdraw(f"metrics reach {self._receiver.host} again")
        else:
            why = "redirects are not followed" if answer.status < 400 else answer.text
            text = f"{self._receiver.host} refuses metrics with status {answer.status}, so they are dropped: {why}"
            self._complaint.make(text, str(answer.status))

    def _post(self, body: bytes) -> Answer:
        answer = self._receiver.post(body)
        if answer.status >= 500:
            raise UnreachableError(f"it answered {answer.status}")
        if answer.is_own:
            self._clock.set(answer.unix_s)
        return answer

    def _series_of(self, sample: MetricSample) -> Series:
        labels = {**self._labels, **sample.labels, "__name__": sample.name}
        return tuple(sorted((name, value) for name, value in labels.items() if value))
