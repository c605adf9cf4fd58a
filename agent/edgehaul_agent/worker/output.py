"""Carries what a worker prints to the agent's log."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from typing import IO, Optional

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 2000
MAX_LINES = 500
"""In each window. A chatty runtime would otherwise push all else out of the log, and wear out a board's flash."""
WINDOW_S = 60.0
_LAST_WORDS = 30


class Output:
    """Reads `pipe` until it ends. The last lines are logged even past the limit, as they may explain a crash."""

    def __init__(self, pipe: IO[bytes], pid: int, model: Optional[str]) -> None:
        self.last_line = ""
        self._pid = pid
        self.attribute_to(model)
        self._reader = threading.Thread(target=self._relay, args=(pipe,), daemon=True)
        self._reader.start()

    def attribute_to(self, model: Optional[str]) -> None:
        self._log = logging.LoggerAdapter(log, {"model": model})

    def finish(self) -> None:
        """Wait a moment for the rest. A child of the worker may keep the pipe open."""
        self._reader.join(1)

    def _relay(self, pipe: IO[bytes]) -> None:
        left_out: deque[str] = deque(maxlen=_LAST_WORDS)
        window_end, count = 0.0, 0
        with pipe:
            for raw in iter(lambda: pipe.readline(MAX_LINE_BYTES), b""):
                if not (line := raw.decode(errors="replace").rstrip()):
                    continue
                if time.monotonic() > window_end:
                    window_end, count = time.monotonic() + WINDOW_S, 0
                    left_out.clear()
                self.last_line, count = line, count + 1
                if count <= MAX_LINES:
                    self._log.info("worker %d: %s", self._pid, line)
                    continue
                if not left_out:
                    self._log.warning(
                        "worker %d prints over %d lines a minute; some are left out", self._pid, MAX_LINES
                    )
                left_out.append(line)
        for line in left_out:
            self._log.info("worker %d: %s", self._pid, line)
