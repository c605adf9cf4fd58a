"""What has gone wrong with a release on probation, and which failures still await the earlier release's verdict."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Hashable
from typing import Optional

from edgehaul_agent.live.errors import kind_of
from edgehaul_agent.live.recent import MAX_BYTES
from edgehaul_agent.worker.tap_messages import STARTED, LiveRequest
from edgehaul_core.live import Probation, ProbationStatus
from edgehaul_core.messages import TRAFFIC_WINDOW_S

_MAX_SUSPECTS, _OF_ONE_KIND, _MAX_TRIED = 16, 4, 64
_FAILURES, _UNEXPLAINED_CRASHES = 2, 3
"""How many of each end a probation. One request that crashes the release and not the earlier one does so too."""


class Evidence:
    """A *suspect* is a failed request. It counts against the release only if the earlier release answers it."""

    def __init__(self, terms: Probation) -> None:
        self.terms = terms
        self._began_s = time.monotonic()
        self._lock = threading.Lock()
        self._suspects: list[tuple[Hashable, LiveRequest]] = []
        self._tried: deque[Hashable] = deque(maxlen=_MAX_TRIED)
        self._failures = self._crashes = 0
        self._failure = self._crash = ""
        self._proven_crash = False
        self._missed_s: Optional[float] = None

    @property
    def left_s(self) -> float:
        return max(self._began_s + self.terms.duration_s - time.monotonic(), 0.0)

    @property
    def has_missed_failures(self) -> bool:
        """Whether a request has lately failed that could not be tried on the earlier release."""
        return self._missed_s is not None and time.monotonic() - self._missed_s < TRAFFIC_WINDOW_S

    def miss(self) -> None:
        self._missed_s = time.monotonic()

    def suspect(self, request: LiveRequest) -> None:
        """Each kind of failure has its own room, so that one caller's flood cannot push out another's failure."""
        if self.terms.allow_breaking and request.kind != STARTED:
            return None
        if request.inputs is None:
            return self.miss() if request.too_large else None
        kind = (kind_of(request.error), request.form)
        with self._lock:
            alike = [each for each in self._suspects if each[0] == kind]
            kept = [each for each in self._suspects if len(alike) < _OF_ONE_KIND or each is not alike[0]]
            kept.append((kind, request))
            while len(kept) > _MAX_SUSPECTS or sum(each.size_bytes for _, each in kept[1:]) > MAX_BYTES:
                del kept[0]
            self._suspects = kept
        return None

    def suspects(self) -> list[LiveRequest]:
        return [request for _, request in self._suspects]

    def dismiss(self, request: LiveRequest) -> None:
        with self._lock:
            self._tried.extend([kind for kind, each in self._suspects if each is request and kind not in self._tried])
            self._suspects = [each for each in self._suspects if each[1] is not request]

    def confirm(self, request: LiveRequest) -> None:
        """The earlier release answers this suspect."""
        self._failures, self._failure = self._failures + 1, request.error
        self._proven_crash |= request.kind == STARTED

    def crashed(self, cause: str, *, blamed: bool) -> None:
        """Requests that ran together in a crash run again alone, so a `blamed` crash also explains the one before."""
        self._crashes, self._crash = max(self._crashes + (-1 if blamed else 1), 0), cause

    def verdict(self) -> Optional[str]:
        """Why the release has failed its probation, if it has."""
        if self._failures >= _FAILURES or self._proven_crash:
            return f"it failed live requests that version {self.terms.earlier_version} answers: {self._failure}"
        return f"it kept crashing: {self._crash}" if self._crashes >= _UNEXPLAINED_CRASHES else None

    def status(self) -> ProbationStatus:
        failures = self._failures + self._crashes
        with self._lock:
            unjudged = sum(kind not in self._tried for kind, _ in self._suspects)
        return ProbationStatus(self.terms.earlier_version, self.left_s, failures, unjudged)
