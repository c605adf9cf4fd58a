"""A worker that has probed waits a moment for the load that usually follows, which saves starting another."""

from __future__ import annotations

import threading
from typing import Optional

from edgehaul_agent.worker.process import WorkerProcess

WAIT_S = 10.0


class StandbyWorker:
    """Holds at most one worker, which has never seen a model."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: Optional[tuple[str, WorkerProcess, threading.Timer]] = None

    def keep(self, backend: str, process: WorkerProcess) -> None:
        timer = threading.Timer(WAIT_S, self.dismiss, [process])
        timer.daemon = True
        with self._lock:
            self._end()
            self._held = backend, process, timer
            timer.start()

    def take(self, backend: str) -> Optional[WorkerProcess]:
        """A worker that is of no use to this back end is ended, since a load needs its memory."""
        with self._lock:
            if self._held and self._held[0] == backend and self._held[1].is_running:
                (_, process, timer), self._held = self._held, None
                timer.cancel()
                return process
            self._end()
            return None

    def dismiss(self, only: Optional[WorkerProcess] = None) -> None:
        with self._lock:
            if self._held and only in (None, self._held[1]):
                self._end()

    def _end(self) -> None:
        if self._held:
            (_, process, timer), self._held = self._held, None
            timer.cancel()
            process.kill()
            process.close()
