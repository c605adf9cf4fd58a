"""The agent's handle on a worker process."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

from edgehaul_agent.sensors import memory
from edgehaul_agent.worker.channel import Channel, shared_memory
from edgehaul_agent.worker.output import Output
from edgehaul_core.cancellation import KeepGoing, always
from edgehaul_core.errors import (
    CancelledError,
    EdgehaulError,
    OutOfMemoryError,
    TimedOutError,
    WorkerCrashedError,
    error_from_data,
)
from edgehaul_core.tensors import Array, Tensors

_POLL_S = 0.1
_EXIT_GRACE_S = 5.0
_SIGNAL_HINTS = {
    signal.SIGILL: "The runtime uses instructions that this processor lacks; install another build of it.",
}
# The kernel sends a worker its parent-death signal when the *thread* that started it ends.
_starter = ThreadPoolExecutor(1, thread_name_prefix="worker-starter")


class WorkerProcess:
    """Takes one call at a time. After a crash, a time-out or a fatal error, `failure` says why it is gone."""

    def __init__(self, model: Optional[str], environment: Mapping[str, str]) -> None:
        self.failure: Optional[EdgehaulError] = None
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours.detach(), memory_fd := shared_memory())
        with theirs:
            descriptors = (theirs.fileno(), memory_fd)
            try:
                self._process = _starter.submit(_start, descriptors, environment).result()
            except OSError as error:
                self._channel.close()
                raise WorkerCrashedError(f"no worker could be started: {error}") from error
        assert self._process.stdout is not None
        self._output = Output(self._process.stdout, self.pid, model)
        self.rank_for_oom_killer(1000)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def attribute_to(self, model: str) -> None:
        """What it prints from now on is logged as this model's."""
        self._output.attribute_to(model)

    def rank_for_oom_killer(self, score: int) -> None:
        """When memory runs out, the highest score is killed first: trials, then serving workers, then the agent."""
        with suppress(OSError):
            Path(f"/proc/{self.pid}/oom_score_adj").write_text(str(score))

    def call(
        self, body: dict[str, Any], tensors: Tensors, *, doing: str, timeout_s: float, keep_going: KeepGoing = always
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        """Send a message and wait for its answer. `doing` completes "the worker died while ..."."""
        deadline, oom_kills = time.monotonic() + timeout_s, None
        try:
            self._channel.send(body, tensors)
            while not self._channel.wait(min(_POLL_S, timeout_s)):
                # The counter covers the machine, so only kills during this call count. Quick calls skip it.
                oom_kills = memory.oom_kills() if oom_kills is None else oom_kills
                if not keep_going():
                    raise self._give_up(CancelledError(f"cancelled while {doing}"))
                if time.monotonic() > deadline:
                    message = f"timeout: the worker was still {doing} after {timeout_s:g} s, and was killed"
                    hint = "If the model needs longer, push it with --run-timeout or --load-timeout."
                    raise self._give_up(TimedOutError(message, hint=hint))
            answer, outputs = self._channel.receive()
        except (EOFError, OSError) as error:
            self._await_exit()
            self.failure = self._cause_of_death(f" while {doing}", oom_kills)
            raise self.failure from error
        if "error" in answer:
            refusal = error_from_data(answer["error"])
            raise self._give_up(refusal) if answer["last"] else refusal
        return answer, outputs

    def wait(self) -> EdgehaulError:
        """Block until the process ends, and return the cause."""
        self._process.wait()
        return self.failure or self._cause_of_death("")

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """Hang up, at which the worker unloads and resets its device. No call may be in progress."""
        self._channel.close()
        self._await_exit()

    def _give_up(self, error: EdgehaulError) -> EdgehaulError:
        self.failure = error
        self.kill()
        return error

    def _await_exit(self) -> None:
        for _ in range(2):
            try:
                self._process.wait(_EXIT_GRACE_S)
                break
            except subprocess.TimeoutExpired:
                self.kill()
        self._output.finish()

    def _cause_of_death(self, when: str, oom_kills_before: Optional[int] = None) -> EdgehaulError:
        self._output.finish()
        code = self._process.returncode
        if code is None:
            return WorkerCrashedError(f"the worker is stuck in the kernel{when}", hint="Reboot the device.")
        if code >= 0:
            said = f": {self._output.last_line}" if self._output.last_line else ""
            return WorkerCrashedError(f"the worker exited with status {code}{when}{said}", hint="See `deploy logs`.")
        if code == -signal.SIGKILL and oom_kills_before is not None and (memory.oom_kills() or 0) > oom_kills_before:
            return OutOfMemoryError(f"the kernel killed the worker{when}, for lack of memory")
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        hint = next((text for known, text in _SIGNAL_HINTS.items() if known == -code), "See `deploy logs`.")
        return WorkerCrashedError(f"the worker was killed by {name}{when}", hint=hint)


def _start(descriptors: tuple[int, int], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        # Unbuffered, so that the log has what a worker printed before it hung or died.
        [sys.executable, "-u", "-m", "edgehaul_agent.worker", str(os.getpid()), *map(str, descriptors)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=descriptors,
        env=environment,
        start_new_session=True,
    )
