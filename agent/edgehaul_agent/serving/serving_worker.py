"""The agent's handle on a worker that serves: its channels, its time-outs, and the requests that die with it."""

from __future__ import annotations

import logging
import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any, Optional

from edgehaul_agent.live.traffic import ReleaseTraffic
from edgehaul_agent.sensors import memory
from edgehaul_agent.serving.batch_check import batch_sizes, batching_fault
from edgehaul_agent.serving.instance import Instance
from edgehaul_agent.serving.lost_requests import LostRequests
from edgehaul_agent.worker.activity import HEARTBEAT_S, Activity, Computation
from edgehaul_agent.worker.control import ChannelGrant, ControlLink
from edgehaul_agent.worker.process import timed_out
from edgehaul_agent.worker.shared_memory import shared_memory
from edgehaul_core.cancellation import KeepGoing
from edgehaul_core.errors import BusyError, EdgehaulError, WorkerCrashedError, as_expected
from edgehaul_core.manifest import DEFAULT_RUN_TIMEOUT_S

log = logging.getLogger(__name__)

_SERVING_OOM_SCORE = 500
_DRAIN_POLL_S = 0.005
_SHUTTING_S = 5.0
_RUNNING = "running the model"


@dataclass(frozen=True)
class OpenChannel:
    """The client's descriptors of a new channel, which the caller must close, and what the client is told of it."""

    descriptors: tuple[int, int]
    facts: dict[str, Any]


class ServingWorker:
    """Takes over a checked instance. Life cycle: construct, `watch` in one thread, `drain`, `close`."""

    def __init__(self, instance: Instance, traffic: ReleaseTraffic, lost: LostRequests, keep_going: KeepGoing) -> None:
        self.instance, self.process, self.traffic = instance, instance.process, traffic
        options = instance.manifest.options
        self.max_batch, warnings = options.max_batch or 1, []
        if self.max_batch > 1 and (fault := batching_fault(instance, self.max_batch, keep_going)):
            self.max_batch = 1
            warnings.append(f"--max-batch is not applied, so each request runs by itself: {fault}")
        if (options.concurrency or 1) > instance.concurrency:
            warnings.append("--concurrency is not applied: the model keeps state, so its requests run one at a time")
        for warning in warnings:
            log.warning("%s", warning, extra={"model": instance.manifest.name})
        self.warnings = tuple(warnings)
        # The batches have kernels of their own, whose tuning belongs in the tuner file.
        self.description = instance.describe_again() if "tuner" in options.demands else instance.description
        self._lost = lost
        self._timeout_s = options.run_timeout_s or DEFAULT_RUN_TIMEOUT_S
        self._activity = Activity()
        self._ended = threading.Event()
        self._oom_kills = memory.oom_kills()
        self._blamed: list[int] = []
        ours, theirs = socket.socketpair()
        with ours, theirs:
            shared = (traffic.statistics.descriptor, self._activity.descriptor, traffic.controls.descriptor)
            instance.start_serving(batch_sizes(instance, self.max_batch), (*shared, theirs.fileno()))
            self._tap_reader = threading.Thread(target=self._read_tap, args=(ControlLink(ours.detach()),), daemon=True)
        self._tap_reader.start()

    def open_channel(
        self, owner: Optional[int], keep_going: KeepGoing, *, alone: bool, live: bool
    ) -> Optional[tuple[int, tuple[int, int]]]:
        """Return a new channel's id and the client's descriptors, or None if the worker takes no more."""
        grant = ChannelGrant(int.from_bytes(os.urandom(7), "big") + 1, owner, alone, live)
        with ExitStack() as undo:
            try:
                undo.callback(os.close, memory_fd := shared_memory())
                ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            except OSError as error:
                raise BusyError(f"the agent cannot open another channel: {error.strerror}") from error
            with ours, theirs:
                if not self.process.ask_while_serving({"open": grant}, (theirs.fileno(), memory_fd), keep_going):
                    return None
                undo.pop_all()
                return grant.id, (ours.detach(), memory_fd)

    def watch(self) -> EdgehaulError:
        """Enforce the time-out until the worker ends, and return why it ended."""
        self.process.rank_for_oom_killer(_SERVING_OOM_SCORE)
        threading.Thread(target=self._enforce_time_out, daemon=True).start()
        self.process.wait()
        self._ended.set()
        _, computing = self._activity.read()
        killed_by_agent = self.process.failure is not None
        cause = self.cause_of_end(f" while {_RUNNING}" if computing else "")
        # Of several requests, none is known to be the cause. Each is sent again, and then runs alone.
        if len(computing) == 1 and not killed_by_agent:
            self._blame(computing, cause)
        return cause

    def report_loss(self, cause: EdgehaulError) -> None:
        """Tell the release's traffic of the worker's end, after the last requests that its tap has sent."""
        self._tap_reader.join(_SHUTTING_S)
        self.traffic.worker_lost(cause, self._blamed)

    def cause_of_end(self, when: str) -> EdgehaulError:
        return self.process.cause_of_end(when, self._oom_kills)

    def refuse_new_requests(self) -> None:
        """Return once the worker's channels are shut. A worker that does not respond is not waited for."""
        self.process.hang_up()
        deadline = time.monotonic() + _SHUTTING_S
        while self.process.is_running and not self._activity.draining and time.monotonic() < deadline:
            time.sleep(_DRAIN_POLL_S / 10)

    def drain(self, keep_draining: KeepGoing, grace_s: float) -> None:
        """Let the queued requests finish. The worker is killed `grace_s` after `keep_draining` has turned false."""
        self.process.hang_up()
        deadline = float("inf")
        while self.process.is_running and not self._activity.drained:
            if not keep_draining():
                deadline = min(deadline, time.monotonic() + grace_s)
            if time.monotonic() > deadline:
                return self._kill(
                    WorkerCrashedError(f"the worker was stopped while {_RUNNING}"), self._activity.read()[1]
                )
            time.sleep(_DRAIN_POLL_S)
        return None

    def close(self) -> None:
        self.instance.close()

    def _read_tap(self, link: ControlLink) -> None:
        with closing(link), suppress(EOFError, OSError):
            while True:
                request = link.receive()[0]["request"]
                try:
                    self.traffic.take(request, self.instance)
                except Exception as error:  # noqa: BLE001  Nothing would restart this thread.
                    self.traffic.errors.add(f"its copy could not be examined: {as_expected(error).message}")
                del request  # It may be large, and the next one may be hours away.

    def _enforce_time_out(self) -> None:
        """Sleep until the earliest moment at which a request, or a frozen worker's heartbeat, can be overdue."""
        timeout_ns, silence_ns = self._timeout_s * 1e9, (self._timeout_s + 5 * HEARTBEAT_S) * 1e9
        delay_s = self._timeout_s
        while not self._ended.wait(delay_s) and not self._activity.drained:
            now_ns, (heartbeat_ns, computing) = time.monotonic_ns(), self._activity.read()
            if overdue := [each for each in computing if now_ns - each.began_ns > timeout_ns]:
                return self._kill(timed_out(_RUNNING, self._timeout_s), overdue)
            if now_ns - heartbeat_ns > silence_ns:
                return self._kill(timed_out("not responding", self._timeout_s), [])
            # The counter covers the whole machine, so only recent kills should count.
            self._oom_kills = memory.oom_kills() if self.process.is_running else self._oom_kills
            due_ns = [
                now_ns + timeout_ns,
                heartbeat_ns + silence_ns,
                *(each.began_ns + timeout_ns for each in computing),
            ]
            delay_s = (min(due_ns) - now_ns) / 1e9 + 0.01
        return None

    def _kill(self, cause: EdgehaulError, culprits: Iterable[Computation]) -> None:
        """The blame comes first, because a client asks for it as soon as the worker is gone."""
        self._blame(culprits, cause)
        self.process.give_up(cause)

    def _blame(self, culprits: Iterable[Computation], cause: EdgehaulError) -> None:
        for computation in culprits:
            if computation.channel:
                self.traffic.statistics.failed(time.monotonic_ns() - computation.began_ns, rejected=False)
                self._blamed.append(computation.channel)
                self._lost.blame(computation.channel, cause)
