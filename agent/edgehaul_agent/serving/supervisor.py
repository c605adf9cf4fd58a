"""Keeps one release in a worker, and opens channels to it."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Optional

import edgehaul_client
from edgehaul_agent.live.traffic import ReleaseTraffic
from edgehaul_agent.serving.check import run_check
from edgehaul_agent.serving.instance import closed_on_failure
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.serving_worker import OpenChannel, ServingWorker
from edgehaul_core.cancellation import KeepGoing, always
from edgehaul_core.errors import (
    CancelledError,
    EdgehaulError,
    NotServingError,
    WorkerCrashedError,
    as_expected,
    error_from_data,
    error_to_data,
)
from edgehaul_core.messages import FAILED, LOADING, PASSED, SERVING, Description, Release
from edgehaul_core.tensors import Array, Tensors

log = logging.getLogger(__name__)

FIRST_BACK_OFF_S = 0.1
MAX_BACK_OFF_S = 60.0
STABLE_S = 60.0
"""The back-off is reset once a worker has lived this long or has completed a request."""
STOP_GRACE_S = 5.0
"""How long requests in flight may still take when the device is reset or the agent stops."""
RECENT_S = 600.0
_POLL_S = 0.1
_KEPT_BYTES, _IDLE_BYTES = 128 * 2**20, 2**20
"""A channel of the agent's keeps its pages from one request to the next, because faulting them in takes ten times as
long as a copy. It keeps up to the first size until `trim_memory`, and up to the second for good."""


class RetiredError(NotServingError):
    """The release was taken out of service while the request waited. The next release may handle the request."""


class Supervisor:
    """Life cycle: construct, `start`, `retire`. Requests that come before `start` wait.

    Every new worker repeats the release's check, so a damaged file or a changed runtime cannot serve.
    """

    def __init__(
        self,
        release: Release,
        launcher: Launcher,
        worker: Optional[ServingWorker] = None,
        before: Optional[Supervisor] = None,
    ) -> None:
        """It takes over a checked `worker`, or the recent requests of the supervisor that had this release `before`."""
        self.release = release
        inherited = before.traffic.recent.current() if before else ()
        self.traffic: ReleaseTraffic = (
            worker.traffic if worker else ReleaseTraffic(release.manifest.name, release.settings, inherited)
        )
        self.traffic.set_probation(release.probation)
        self.statistics = self.traffic.statistics
        self.restarts = 0
        self.last_failure: Optional[EdgehaulError] = None
        self._launcher = launcher
        self._log = logging.LoggerAdapter(log, {"model": release.manifest.name})
        self._changed = threading.Condition()
        self._worker = worker
        self._cannot_load = False
        self._started = self._retired = False
        self._leaving: Optional[ServingWorker] = None
        self._channels = {live: edgehaul_client.ChannelPool(_KEPT_BYTES) for live in (True, False)}
        self._losses: deque[float] = deque(maxlen=100)
        self._thread = threading.Thread(target=self._keep_running, daemon=True)

    @property
    def state(self) -> str:
        return SERVING if self.worker else FAILED if self._cannot_load else LOADING

    @property
    def is_retired(self) -> bool:
        return self._retired

    @property
    def worker(self) -> Optional[ServingWorker]:
        """The worker, if it can take requests."""
        worker = self._worker
        return worker if worker and worker.process.failure is None else None

    @property
    def worker_pid(self) -> Optional[int]:
        worker = self.worker
        return worker.process.pid if worker else None

    @property
    def description(self) -> Description:
        """The model as it is loaded now. Its provider can differ from that at the push if the runtime was upgraded."""
        worker = self.worker
        return (worker.instance if worker else self.release).description

    @property
    def fell_to_the_cpu(self) -> bool:
        """Whether a release that was pushed to an accelerator now runs without it."""
        return self.description.cpu_node_share == 1 and self.release.description.cpu_node_share != 1

    def recent_losses(self) -> int:
        return sum(time.monotonic() - moment < RECENT_S for moment in tuple(self._losses))

    def start(self) -> None:
        with self._changed:
            self._started = True
            self._changed.notify_all()
        self._thread.start()

    def wait_until_loaded(self, keep_going: KeepGoing) -> None:
        """Wait, while `keep_going`, until the release is serving, has failed to load, or is retired."""
        with self._changed:
            while self.state == LOADING and not self._retired and keep_going():
                self._changed.wait(_POLL_S)

    def infer(self, inputs: Tensors, keep_going: KeepGoing, *, live: bool) -> dict[str, Array]:
        """Run a request from one of the agent's ports, on a channel like any client's."""
        try:
            return self._channels[live].run(inputs, partial(self._open_own_channel, live), keep_going)
        except edgehaul_client.Error as error:
            raise error_from_data(vars(error)) from None

    def open_channel(
        self, owner: Optional[int], lost: Sequence[int], keep_going: KeepGoing, *, live: bool
    ) -> OpenChannel:
        """Open a channel for a request, or raise why that request fails. `lost` are the channels that it was lost on.

        If a worker is still loading, wait for it. The load's own time-out limits that wait.
        """
        asked_ns, refusing = time.monotonic_ns(), None
        while True:
            with self._changed:
                worker = self._next_worker(refusing, lost, keep_going, asked_ns)
            if opened := worker.open_channel(owner, keep_going, alone=bool(lost and self.restarts), live=live):
                described = self.release.description
                facts = {"version": self.release.version, "simulated": described.simulated, "note": described.note}
                return OpenChannel(opened[1], {"id": opened[0], **facts})
            refusing = worker

    def trim_memory(self) -> None:
        for pool in self._channels.values():
            pool.release_idle_pages(_IDLE_BYTES)
        self.traffic.recent.current()

    def refuse_new_requests(self) -> None:
        """The first half of `retire`. When it returns, no further request reaches this release."""
        if worker := self._leave_service():
            worker.refuse_new_requests()

    def retire(self, keep_draining: KeepGoing) -> None:
        """Stop the worker once the requests in flight have finished, or by force once `keep_draining` is false."""
        worker, self._leaving = self._leave_service(), None
        for pool in self._channels.values():
            pool.close()
        if worker:
            worker.drain(keep_draining, STOP_GRACE_S)
            worker.close()
        if self._thread.is_alive():
            self._thread.join()

    def _leave_service(self) -> Optional[ServingWorker]:
        with self._changed:
            self._retired = True
            self._leaving, self._worker = self._leaving or self._worker, None
            self._changed.notify_all()
            return self._leaving

    def _open_own_channel(
        self, live: bool, lost: list[int], keep_going: Optional[KeepGoing]
    ) -> edgehaul_client.Channel:
        opened = self.open_channel(None, lost, keep_going or always, live=live)
        return edgehaul_client.Channel(opened.descriptors, opened.facts)

    def _next_worker(
        self, refusing: Optional[ServingWorker], lost: Sequence[int], keep_going: KeepGoing, asked_ns: int
    ) -> ServingWorker:
        """Wait for a worker other than the `refusing` one. The caller holds `_changed`."""
        name = self.release.manifest.name
        while True:
            self._launcher.lost_requests.require_blameless(lost)
            if self._started and (worker := self.worker) and worker is not refusing:
                return worker
            if self._retired:
                raise RetiredError(f"{name!r} was taken out of service")
            if (cause := self.last_failure) and self._cannot_load:
                self.statistics.failed(time.monotonic_ns() - asked_ns, rejected=False)
                raise NotServingError(f"{name!r} is not serving: {cause.message}", hint=cause.hint)
            if not keep_going():
                self.statistics.failed(time.monotonic_ns() - asked_ns, rejected=True)
                raise CancelledError(f"the caller left while {name!r} was loading")
            self._changed.wait(_POLL_S)

    def _keep_running(self) -> None:
        delay_s = FIRST_BACK_OFF_S
        while not self._retired:
            worker = self._worker or self._load()
            if worker:
                started, successes = time.monotonic(), self.statistics.totals.successes
                self._watch(worker)
                if time.monotonic() - started > STABLE_S or self.statistics.totals.successes > successes:
                    delay_s = FIRST_BACK_OFF_S
            with self._changed:
                if not self._retired:
                    self._log.warning("%s Starting a new worker in %g s.", self.last_failure, delay_s)
                self._changed.wait_for(lambda: self._retired, delay_s)
            delay_s = min(delay_s * 2, MAX_BACK_OFF_S)

    def _load(self) -> Optional[ServingWorker]:
        def keep_going() -> bool:
            return not self._retired

        try:
            instance = self._launcher.launch(self.release.manifest, self.release.settings, keep_going)
            with closed_on_failure(instance):
                run_check(instance, keep_going, passed_before=self.release.check.status == PASSED)
                worker = ServingWorker(instance, self.traffic, self._launcher.lost_requests, keep_going)
                with self._changed:
                    if self._retired:
                        raise CancelledError("retired while loading")
                    self._worker, self._cannot_load = worker, False
                    self._changed.notify_all()
        except Exception as error:  # noqa: BLE001  Retry after any failure, such as a brief lack of memory.
            with self._changed:
                # A copy, because the error's traceback would keep this supervisor and its shared memory alive.
                self.last_failure, self._cannot_load = error_from_data(error_to_data(as_expected(error))), True
                self._changed.notify_all()
            if isinstance(error, WorkerCrashedError):
                self.traffic.worker_lost(error, ())
            return None
        self._log.info("serving version %d", self.release.version)
        return worker

    def _watch(self, worker: ServingWorker) -> None:
        """Return when the worker has ended. The thread that clears `_worker` is the one that closes it."""
        cause = worker.watch()
        with self._changed:
            if self._worker is not worker:
                return
            self._worker, self.last_failure = None, cause
            self.restarts += 1
            self._losses.append(time.monotonic())
            self._changed.notify_all()
        worker.report_loss(cause)
        worker.close()
