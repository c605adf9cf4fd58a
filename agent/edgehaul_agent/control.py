"""Starting and stopping the agent of a store, from outside it."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Optional

from edgehaul_agent import autostart
from edgehaul_core.endpoint import (
    POLL_S,
    START_TIMEOUT_S,
    is_listening,
    not_running,
    require_running,
    running_pid,
    socket_path,
    stuck,
)
from edgehaul_core.errors import ConflictError, UnreachableError

STOP_TIMEOUT_S = 20.0


def start(store: Path) -> None:
    """Return once an agent is listening. If none runs, start one that outlives the caller."""
    output, process, asked = store / "agent.out", None, False
    deadline = time.monotonic() + START_TIMEOUT_S
    while not is_listening(store):
        # An agent that holds the store's lock but does not listen is starting or stopping.
        ours_ended = process is not None and process.poll() is not None
        if running_pid(store) is None:
            if asked and process is None and autostart.unit_has_failed():
                raise UnreachableError("the agent did not start", hint=f"See `journalctl --user -u {autostart.UNIT}`.")
            if ours_ended:
                said = output.read_text(errors="replace").strip().rpartition("\n")[2]
                raise UnreachableError(f"the agent did not start: {said or 'it exited with no output'}")
            if not asked:
                process, asked = None if autostart.start_unit(store) else _spawn(store, output), True
        if time.monotonic() > deadline:
            raise stuck(store)
        time.sleep(POLL_S)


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


def connect(store: Path, *, start_first: bool) -> socket.socket:
    if start_first:
        start(store)
    else:
        require_running(store)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(socket_path(store)))
    except OSError as error:
        connection.close()
        raise not_running() from error
    return connection


def stop(store: Path) -> Optional[int]:
    """Stop the agent, by force if necessary. Return its pid, or None if none was running."""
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
            time.sleep(POLL_S)
    raise ConflictError(f"the agent (process {pid}) survived SIGKILL", hint="Reboot the device.")
