"""Agents on this machine."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

from edgehaul_core.endpoint import find_answer, is_listening, running_pid, socket_path
from edgehaul_core.errors import UnreachableError

_CONTROL_TIMEOUT_S = 150.0


def endpoint_of(store: Path, *, start: bool) -> str:
    """The gRPC target of the store's agent, which is started first if need be and if `start` allows."""
    if not is_listening(store):
        if not start and running_pid(store) is None:
            raise UnreachableError("the agent is not running", hint="It starts when a command names the device.")
        _control("start", store)
    return f"unix:{socket_path(store)}"


def stop(store: Path) -> int | None:
    """End the store's agent. Returns its pid, or None if none ran."""
    if running_pid(store) is None:
        return None
    pid: int | None = _control("stop", store)["pid"]
    return pid


def _control(command: str, store: Path) -> Any:
    # -P keeps a stray edgehaul_agent in the working folder from being imported.
    arguments = [sys.executable, "-P", "-m", "edgehaul_agent", command, "--store", str(store)]
    try:
        done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CONTROL_TIMEOUT_S)
    except subprocess.TimeoutExpired as error:
        raise UnreachableError(f"the agent did not {command} within {_CONTROL_TIMEOUT_S:g} s") from error
    answer = find_answer(done.stdout)
    if answer is None:
        raise UnreachableError(f"the agent did not {command}: {done.stderr.decode(errors='replace')[-300:]}")
    return answer
