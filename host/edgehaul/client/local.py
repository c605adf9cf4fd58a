"""Agents on this machine."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import edgehaul_core
from edgehaul.state.home import Home
from edgehaul_core.endpoint import find_answer, is_listening, require_running, running_pid, socket_path
from edgehaul_core.errors import ConfigError, UnreachableError

_CONTROL_TIMEOUT_S = 150.0


def endpoint_of(store: Path, *, start: bool, python: str | None = None) -> str:
    """Return the gRPC target of the store's agent. If the agent is not running and `start` allows, start it first.

    It runs on the host's interpreter, unless `python` names another, which must have the agent's libraries.
    """
    if not start:
        require_running(store)
    elif not is_listening(store):
        _control("start", store, python)
    return f"unix:{socket_path(store)}"


def stop(store: Path) -> int | None:
    """End the store's agent. Returns its pid, or None if none ran."""
    if running_pid(store) is None:
        return None
    pid: int | None = _control("stop", store)["pid"]
    return pid


def _control(command: str, store: Path, python: str | None = None) -> Any:
    arguments = [os.path.expanduser(python or sys.executable), "-m", "edgehaul_agent", command, "--store", str(store)]  # noqa: PTH111
    # The agent works in another folder, where a relative path would not lead to the toolchains.
    home = {"EDGEHAUL_HOME": str(Home.from_environment().root)}
    try:
        done = subprocess.run(
            arguments,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            cwd="/",  # So that a stray edgehaul_agent in the working folder is not imported.
            env={**os.environ, **home, **({"PYTHONPATH": _path_with_agent(store)} if python else {})},
            timeout=_CONTROL_TIMEOUT_S,
        )
    except OSError as error:
        hint = "Give the device's `python` as a command or an absolute path."
        raise ConfigError(f"{error.filename} cannot be used to run the agent: {error.strerror}", hint=hint) from error
    except subprocess.TimeoutExpired as error:
        raise UnreachableError(f"the agent did not {command} within {_CONTROL_TIMEOUT_S:g} s") from error
    answer = find_answer(done.stdout)
    if answer is None:
        raise UnreachableError(f"the agent did not {command}: {done.stderr.decode(errors='replace')[-300:]}")
    return answer


def _path_with_agent(store: Path) -> str:
    """Return a PYTHONPATH with links to only the agent's code. The host's libraries suit only the host's Python."""
    store.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder := store / "code").mkdir(exist_ok=True)
    for package in ("edgehaul_agent", "edgehaul_core", "edgehaul_client.py"):
        (folder / package).unlink(missing_ok=True)
        (folder / package).symlink_to(Path(edgehaul_core.__file__).parents[1] / package)
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
