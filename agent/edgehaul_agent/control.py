"""Starting and stopping the agent of a store, from outside it."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Optional

from edgehaul_core.endpoint import is_listening, running_pid
from edgehaul_core.errors import ConflictError, UnreachableError

START_TIMEOUT_S = 120.0
STOP_TIMEOUT_S = 20.0
_POLL_S = 0.01


def start(store: Path) -> None:
    """Return once an agent listens, starting one that outlives the caller if need be."""
    output, process = store / "agent.out", None
    deadline = time.monotonic() + START_TIMEOUT_S
    while not is_listening(store):
        # An agent that holds the store and does not listen is on its way in or out.
        ours_ended = process is not None and process.poll() is not None
        if running_pid(store) is None:
            if ours_ended:
                said = output.read_text(errors="replace").strip().rpartition("\n")[2]
                raise UnreachableError(f"the agent did not start: {said or 'it ended without a word'}")
            process = process or _spawn(store, output)
        if time.monotonic() > deadline:
            raise UnreachableError(
                f"the agent (process {running_pid(store)}) is not listening after {START_TIMEOUT_S:g} s",
                hint="End it with `deploy agent stop`, and try again.",
            )
        time.sleep(_POLL_S)


def _spawn(store: Path, output: Path) -> subprocess.Popen[bytes]:
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    with output.open("wb") as file:
        return subprocess.Popen(
            [sys.executable, "-m", "edgehaul_agent", "serve", "--store", str(store)],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=store,
            start_new_session=True,
        )


def stop(store: Path) -> Optional[int]:
    """End the agent, by force if it does not go. Returns its pid, or None if none ran."""
    pid = running_pid(store)
    if pid is None:
        return None
    for signals in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
        for signum in signals:
            with suppress(ProcessLookupError):
                os.kill(pid, signum)
        deadline = time.monotonic() + STOP_TIMEOUT_S
        while time.monotonic() < deadline:
            if running_pid(store) != pid:
                return pid
            time.sleep(_POLL_S)
    raise ConflictError(f"the agent (process {pid}) survived SIGKILL", hint="Reboot the device.")
