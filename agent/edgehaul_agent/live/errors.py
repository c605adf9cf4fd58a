"""The latest distinct errors of a release's live requests, for its status and for the log."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections import deque

from edgehaul_core.live import RequestError
from edgehaul_core.text import printable

log = logging.getLogger(__name__)

_KEPT = 5
_MAX_CHARACTERS = 400
_LOG_WINDOW_S, _LINES_IN_WINDOW = 60.0, 10


def kind_of(error: str) -> str:
    """Errors that differ only in their figures are one."""
    return re.sub(r"-?\d[\d.e+-]*", "", error[:_MAX_CHARACTERS])


class RecentErrors:
    """Each kind of error is logged at most once a minute, and ten kinds in a minute."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._lock = threading.Lock()
        self._latest: dict[str, tuple[str, float]] = {}
        self._logged: deque[tuple[str, float]] = deque(maxlen=_LINES_IN_WINDOW)

    def add(self, error: str) -> None:
        text, kind, now_s = printable(error[:_MAX_CHARACTERS]), kind_of(error), time.monotonic()
        with self._lock:
            others = [each for each in self._latest.items() if each[0] != kind]
            self._latest = dict([(kind, (text, now_s)), *others][:_KEPT])
            lately = [logged for logged, when_s in self._logged if now_s - when_s < _LOG_WINDOW_S]
            if kind in lately or len(lately) == _LINES_IN_WINDOW:
                return
            self._logged.append((kind, now_s))
        log.warning("a live request failed: %s", text, extra={"model": self._model})

    def latest(self) -> tuple[RequestError, ...]:
        """Newest first."""
        return tuple(RequestError(text, time.monotonic() - when_s) for text, when_s in self._latest.values())
