"""Where the agent of a store listens, and whether it runs."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import socket
import stat
import time
from pathlib import Path
from typing import Any, Optional

from edgehaul_core.errors import ConfigError, UnreachableError, error_from_data

START_TIMEOUT_S = 120.0
POLL_S = 0.01
LOCK_NAME = "agent.lock"
TRIAL_LINK = "trial"
"""Lies beside an installed agent's store while an upgrade is undecided."""
INSTALL_FOLDER = ".edgehaul"
"""Under the home folder of a device's user."""
CLIENT_FILE = "edgehaul_client.py"
ANSWER_MARK = "@edgehaul@ "
"""Starts the line of JSON that answers a command. A login shell may print anything before it."""


def runtime_folder() -> Path:
    """A short folder that only this user can enter; a socket's path ends at 107 bytes.

    It depends on no variable, since a login shell, cron and systemd must all find the same one.
    """
    folder = Path(f"/tmp/edgehaul-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise ConfigError(f"{folder} is not a private folder of this user", hint="Remove it, and try again.")
    return folder


def socket_path(store: Path) -> Path:
    name = hashlib.sha256(os.fsencode(store.resolve())).hexdigest()[:20]
    return runtime_folder() / f"{name}.sock"


def running_pid(store: Path) -> Optional[int]:
    """The pid of the store's agent. The agent holds a lock while it lives, so the answer is never stale."""
    try:
        with (store / LOCK_NAME).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read().strip() or 0) or None
    except FileNotFoundError:
        pass
    return None


def is_listening(store: Path) -> bool:
    """Whether something holds the store's socket. A frozen agent does; a killed one's leftover file does not."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(socket_path(store))) in (0, errno.EAGAIN)


def require_running(store: Path) -> None:
    """Wait for an agent that is on its way in. One on its way out is not brought back."""
    deadline = time.monotonic() + START_TIMEOUT_S
    while not is_listening(store):
        if running_pid(store) is None:
            raise not_running()
        if time.monotonic() > deadline:
            raise stuck(store)
        time.sleep(POLL_S)


def not_running() -> UnreachableError:
    return UnreachableError("the agent is not running", hint="It starts when a command names the device.")


def stuck(store: Path) -> UnreachableError:
    return UnreachableError(
        f"the agent (process {running_pid(store)}) is not listening after {START_TIMEOUT_S:g} s",
        hint="End it with `deploy agent stop`, and try again.",
    )


def print_answer(answer: dict[str, object]) -> None:
    print(f"\n{ANSWER_MARK}{json.dumps(answer)}", flush=True)


def find_answer(output: bytes) -> Optional[dict[str, Any]]:
    """What `print_answer` printed, if it is in `output`. An answer that reports an error raises it."""
    _, mark, rest = output.partition(ANSWER_MARK.encode())
    line, end, _ = rest.partition(b"\n")
    if not (mark and end):
        return None
    answer: dict[str, Any] = json.loads(line)
    if "error" in answer:
        raise error_from_data(answer["error"])
    return answer
