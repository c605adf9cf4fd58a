"""Keeps one release in a worker, and passes requests to it one at a time."""

from __future__ import annotations

import logging
import threading
import time
from collections import deque
from typing import Optional

from edgehaul_agent.serving.check import run_check
from edgehaul_agent.serving.instance import Instance, closed_on_failure
from edgehaul_agent.serving.launcher import Launcher
from edgehaul_agent.serving.statistics import Statistics
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import CancelledError, EdgehaulError, InvalidInputError, NotServingError, as_expected
from edgehaul_core.messages import FAILED, LOADING, PASSED, SERVING, Release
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
_SERVING_OOM_SCORE = 500


class RetiredError(NotServingError):
    """The release was taken out of service while the request waited. The next release may handle the request."""


class Supervisor:
    """Life cycle: construct, `start`, `retire`. Requests that come before `start` wait.

    Every new worker repeats the release's check, so a damaged file or a changed runtime cannot serve.
    """

    def __init__(self, release: Release, launcher: Launcher, instance: Optional[Instance] = None) -> None:
        self.release = release
        self.statistics = Statistics()
        self.restarts = 0
        self.last_failure: Optional[EdgehaulError] = None
        self._launcher = launcher
        self._log = logging.LoggerAdapter(log, {"model": release.manifest.name})
        self._changed = threading.Condition()
        self._run_lock = threading.Lock()
        self._instance = instance
        self._cannot_load = False
        self._retired = False
        self._admitted: list[None] = []
        self._losses: deque[float] = deque(maxlen=100)
        self._thread = threading.Thread(target=self._keep_running, daemon=True)

    @property
    def state(self) -> str:
        return SERVING if self._usable() else FAILED if self._cannot_load else LOADING

    @property
    def worker_pid(self) -> Optional[int]:
        instance = self._usable()
        return instance.process.pid if instance else None

    @property
    def provider(self) -> str:
        """The provider in use now. It can differ from the one at the push if the runtime was upgraded since."""
        return (self._usable() or self.release).description.provider

    @property
    def fell_to_the_cpu(self) -> bool:
        """Whether a release that was pushed to an accelerator now runs without it."""
        now, pushed = (self._usable() or self.release).description, self.release.description
        return now.cpu_node_share == 1 and pushed.cpu_node_share != 1

    def recent_losses(self) -> int:
        return sum(time.monotonic() - moment < RECENT_S for moment in tuple(self._losses))

    def start(self) -> None:
        self._thread.start()

    def wait_until_loaded(self, keep_going: KeepGoing) -> None:
        """Wait, while `keep_going`, until the release is serving, has failed to load, or is retired."""
        with self._changed:
            while self.state == LOADING and not self._retired and keep_going():
                self._changed.wait(_POLL_S)

    def admit(self) -> None:
        """Count a request as in flight, so that `retire` waits for it. Its `infer` must follow."""
        self._admitted.append(None)

    def infer(self, inputs: Tensors, keep_going: KeepGoing) -> dict[str, Array]:
        arrived_ns = time.perf_counter_ns()
        try:
            instance = self._acquire_instance(keep_going)
            try:
                if not keep_going():
                    raise CancelledError("the caller left while its request was queued")
                queue_ns = time.perf_counter_ns() - arrived_ns
                outputs, compute_ns = instance.run(inputs)
            finally:
                self._run_lock.release()
        except EdgehaulError as error:
            rejected = isinstance(error, (InvalidInputError, CancelledError))
            self.statistics.failed(time.perf_counter_ns() - arrived_ns, rejected=rejected)
            raise
        finally:
            self._admitted.pop()
            if self._retired:
                with self._changed:
                    self._changed.notify_all()
        self.statistics.succeeded(time.perf_counter_ns() - arrived_ns, queue_ns, compute_ns)
        return outputs

    def retire(self, keep_draining: KeepGoing) -> None:
        """Stop the worker once the requests in flight have finished, or by force once `keep_draining` is false."""
        with self._changed:
            self._retired = True
            self._changed.notify_all()
            while self._admitted and keep_draining():
                self._changed.wait(_POLL_S)
            drained = self._changed.wait_for(lambda: not self._admitted, STOP_GRACE_S)
            instance, self._instance = self._instance, None
        if instance:
            if not drained:
                instance.process.kill()
            with self._run_lock:
                instance.close()
        if self._thread.is_alive():
            self._thread.join()

    def _usable(self) -> Optional[Instance]:
        instance = self._instance
        return instance if instance and instance.process.failure is None else None

    def _acquire_instance(self, keep_going: KeepGoing) -> Instance:
        """Return the running instance with the run lock held.

        If a worker is still loading, wait for it. The load's own time-out limits that wait.
        """
        while True:
            self._run_lock.acquire()
            if instance := self._usable():
                return instance
            self._run_lock.release()
            self.wait_until_loaded(keep_going)
            if self._usable():
                continue
            name = self.release.manifest.name
            if self._retired:
                raise RetiredError(f"{name!r} was taken out of service")
            if self.last_failure and self._cannot_load:
                raise NotServingError(
                    f"{name!r} is not serving: {self.last_failure.message}", hint=self.last_failure.hint
                )
            if not keep_going():
                raise CancelledError(f"the caller left while {name!r} was loading")

    def _keep_running(self) -> None:
        delay_s = FIRST_BACK_OFF_S
        while not self._retired:
            instance = self._instance or self._load()
            if instance:
                started, successes = time.monotonic(), self.statistics.totals.successes
                self._watch(instance)
                if time.monotonic() - started > STABLE_S or self.statistics.totals.successes > successes:
                    delay_s = FIRST_BACK_OFF_S
            with self._changed:
                if not self._retired:
                    self._log.warning("%s Starting a new worker in %g s.", self.last_failure, delay_s)
                self._changed.wait_for(lambda: self._retired, delay_s)
            delay_s = min(delay_s * 2, MAX_BACK_OFF_S)

    def _load(self) -> Optional[Instance]:
        def keep_going() -> bool:
            return not self._retired

        try:
            instance = self._launcher.launch(self.release.manifest, self.release.settings, keep_going)
            with closed_on_failure(instance):
                run_check(instance, keep_going, passed_before=self.release.check.status == PASSED)
                with self._changed:
                    if self._retired:
                        raise CancelledError("retired while loading")
                    self._instance, self._cannot_load = instance, False
                    self._changed.notify_all()
        except Exception as error:  # noqa: BLE001  Retry after any failure, such as a brief lack of memory.
            with self._changed:
                self.last_failure, self._cannot_load = as_expected(error), True
                self._changed.notify_all()
            return None
        self._log.info("serving version %d", self.release.version)
        return instance

    def _watch(self, instance: Instance) -> None:
        """Return when the worker has ended. The thread that clears `_instance` is the one that closes it."""
        instance.process.rank_for_oom_killer(_SERVING_OOM_SCORE)
        cause = instance.process.wait()
        with self._changed:
            if self._instance is not instance:
                return
            self._instance, self.last_failure = None, cause
            self.restarts += 1
            self._losses.append(time.monotonic())
        with self._run_lock:
            instance.close()
