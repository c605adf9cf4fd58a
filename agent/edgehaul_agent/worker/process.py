"""The agent's handle on a worker process."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Optional

from edgehaul_agent.sensors import memory
from edgehaul_agent.worker.control import POLL_S, ControlLink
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

_EXIT_GRACE_S = 5.0
_LOWEST_PRIORITY = 19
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
        self._control = ControlLink(ours.detach())
        self._serving_lock = threading.Lock()
        self._last_words: Optional[EdgehaulError] = None
        with theirs:
            try:
                self._process = _starter.submit(_start, theirs.fileno(), environment).result()
            except OSError as error:
                self._control.close()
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

    def give_way(self) -> None:
        """Run at the lowest priority from now on. Without privileges, that cannot be undone."""
        with suppress(OSError):
            for thread in Path(f"/proc/{self.pid}/task").iterdir():
                os.setpriority(os.PRIO_PROCESS, int(thread.name), _LOWEST_PRIORITY)
        with suppress(OSError):  # Where the kernel groups processes by session, only this counts between workers.
            Path(f"/proc/{self.pid}/autogroup").write_text(str(_LOWEST_PRIORITY))

    def call(
        self,
        body: dict[str, Any],
        tensors: Tensors,
        *,
        doing: str,
        timeout_s: float,
        keep_going: KeepGoing = always,
        descriptors: Sequence[int] = (),
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        """Send a message and wait for its answer. `doing` completes "the worker died while ..."."""
        deadline, oom_kills = time.monotonic() + timeout_s, None

        def require_patience() -> None:
            if not keep_going():
                raise self.give_up(CancelledError(f"cancelled while {doing}"))
            if time.monotonic() > deadline:
                raise self.give_up(timed_out(doing, timeout_s))

        try:
            self._control.send(body, tensors, descriptors, require_patience)
            while not self._control.wait(min(POLL_S, timeout_s)):
                # The counter covers the machine, so only kills during this call count. Quick calls skip it.
                oom_kills = memory.oom_kills() if oom_kills is None else oom_kills
                require_patience()
            answer, outputs = self._control.receive()
        except (EOFError, OSError) as error:
            self._await_exit()
            self.failure = self._cause_of_death(f" while {doing}", oom_kills)
            raise self.failure from error
        if "error" in answer:
            refusal = error_from_data(answer["error"])
            raise self.give_up(refusal) if answer["last"] else refusal
        return answer, outputs

    def ask_while_serving(self, body: dict[str, Any], descriptors: Sequence[int], keep_going: KeepGoing) -> bool:
        """Like `call`, but from any thread. False if the worker is ending, or the caller has left before its turn.

        The worker's watcher kills one that is frozen.
        """
        while not self._serving_lock.acquire(timeout=POLL_S):
            if not keep_going():
                return False
        try:
            self._control.send(body, descriptors=descriptors)
            while not self._control.wait(POLL_S):
                keep_going()  # This tells a waiting client that the agent lives. The answer must be read regardless.
        except (OSError, ValueError):  # The link is closed if the worker was retired.
            return False
        else:
            return self._read_while_serving()
        finally:
            self._serving_lock.release()

    def wait(self) -> None:
        self._process.wait()

    def cause_of_end(self, when: str, oom_kills_before: Optional[int]) -> EdgehaulError:
        """Why a serving worker has ended."""
        with self._serving_lock, suppress(ValueError):  # The link is closed if the worker was retired.
            if self._control.wait(0):
                self._read_while_serving()
        self.failure = self.failure or self._last_words or self._cause_of_death(when, oom_kills_before)
        return self.failure

    def pause_if_busy(self) -> None:
        """Stop the worker until `resume`, if any thread besides its main one is running."""
        with suppress(OSError):
            others = (task for task in Path(f"/proc/{self.pid}/task").iterdir() if task.name != str(self.pid))
            if any((task / "stat").read_bytes().rpartition(b") ")[2].startswith(b"R") for task in others):
                self._process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self._process.kill()

    def give_up(self, error: EdgehaulError) -> EdgehaulError:
        self.failure = error
        self.kill()
        return error

    def hang_up(self) -> None:
        """Have the worker finish the requests that it has, unload, reset its device, and exit."""
        self._control.hang_up()

    def close(self) -> None:
        """Hang up, and wait for the worker's exit. No `call` may be in progress."""
        self.hang_up()
        self._await_exit()
        with self._serving_lock:
            self._control.close()

    def _read_while_serving(self) -> bool:
        try:
            answer, _ = self._control.receive()
        except (EOFError, OSError):
            return False
        if "error" not in answer:
            return True
        if not answer["last"]:
            raise error_from_data(answer["error"])
        self._last_words = error_from_data(answer["error"])
        return False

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


def timed_out(doing: str, timeout_s: float) -> TimedOutError:
    return TimedOutError(
        f"timeout: the worker was still {doing} after {timeout_s:g} s, and was killed",
        hint="If the model needs longer, push it with --run-timeout or --load-timeout.",
    )


def _start(descriptor: int, environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        # Unbuffered, so that the log has what a worker printed before it hung or died.
        [sys.executable, "-u", "-m", "edgehaul_agent.worker", str(os.getpid()), str(descriptor)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=(descriptor,),
        env=environment,
        start_new_session=True,
    )
