"""What starts the agent at boot: a systemd user unit with lingering, else cron, else nothing."""

from __future__ import annotations

import json
import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from edgehaul_agent.store.mirrored_file import too_new
from edgehaul_core.endpoint import INSTALL_FOLDER
from edgehaul_core.files import write_private
from edgehaul_core.serialization import UnknownKeyError, from_versioned, to_versioned

SCHEMA = 1
UNIT = "edgehaul-agent.service"
SYSTEMD, CRON, DETACHED = "systemd", "cron", "detached"
_RECORD = "service.json"
_TIMEOUT_S = 60.0
_CRON_LINE = f'@reboot "$HOME"/{INSTALL_FOLDER}/current/agent start >/dev/null 2>&1'
_UNIT_TEXT = f"""\
[Unit]
Description=Edgehaul agent

[Service]
ExecStart="%h/{INSTALL_FOLDER}/current/agent" serve
Restart=on-failure
RestartSec=2
# The agent ends its own workers in order, and outlives one that runs out of memory.
KillMode=mixed
OOMPolicy=continue

[Install]
WantedBy=default.target
"""
_NOTES = {
    SYSTEMD: "it runs as a systemd user unit, and survives a reboot",
    CRON: "it runs detached with an @reboot entry in cron, and survives a reboot",
    DETACHED: "it runs detached and does not survive a reboot, as the device has neither cron nor a lingering "
    "systemd user; the next command over SSH starts it again",
}


@dataclass(frozen=True)
class Autostart:
    """What was set up, including all that removal must undo. `made_folders` are relative to the home folder."""

    kind: str
    enabled_linger: bool = False
    made_folders: tuple[str, ...] = ()

    @property
    def survives_reboot(self) -> bool:
        return self.kind != DETACHED

    @property
    def note(self) -> str:
        return _NOTES[self.kind]


def register(store: Path) -> Autostart:
    """Set up the best service that the device offers, unless one that survives a reboot is there already."""
    service = _recorded(store)
    if service.kind == DETACHED:
        service = _register_unit() or _register_cron() or service
        write_private(store / _RECORD, json.dumps(to_versioned(service, SCHEMA)))
    return service


def unregister(store: Path) -> None:
    service = _recorded(store)
    if service.kind == SYSTEMD:
        _remove_unit(service)
    elif service.kind == CRON and (others := _other_cron_lines()) is not None:
        _write_crontab(others)
    (store / _RECORD).unlink(missing_ok=True)


def start_unit(store: Path) -> bool:
    """Ask systemd to start the agent of `store`, and return whether it accepted."""
    if _recorded(store).kind != SYSTEMD:
        return False
    _systemctl("reset-failed", UNIT)
    return _systemctl("restart", UNIT) is not None


def unit_has_failed() -> bool:
    return _systemctl("is-active", UNIT) is None


def stop_unit(store: Path) -> None:
    """Keep systemd from starting an agent that has just failed."""
    if _recorded(store).kind == SYSTEMD:
        _systemctl("stop", UNIT)


def _recorded(store: Path) -> Autostart:
    """Read the service record. If it is damaged, the agent starts detached until the next install."""
    try:
        return from_versioned(Autostart, json.loads((store / _RECORD).read_bytes()), SCHEMA)
    except UnknownKeyError as error:
        raise too_new(store / _RECORD, str(error)) from error
    except (FileNotFoundError, ValueError):
        return Autostart(DETACHED)


def _unit_path() -> Path:
    return Path.home() / ".config/systemd/user" / UNIT


def _register_unit() -> Optional[Autostart]:
    if _systemctl("show-environment") is None:
        return None
    # Without lingering, systemd ends a user's units at logout and starts none at boot.
    lingered = "Linger=yes" in (_run("loginctl", "show-user", str(os.getuid()), "--property=Linger") or "")
    if not lingered and _run("loginctl", "--no-ask-password", "enable-linger") is None:
        return None
    wants = _unit_path().with_name("default.target.wants")
    made = tuple(str(folder.relative_to(Path.home())) for folder in (wants, *wants.parents) if not folder.exists())
    service = Autostart(SYSTEMD, not lingered, made)
    _unit_path().parent.mkdir(parents=True, exist_ok=True)
    _unit_path().write_text(_UNIT_TEXT)
    if _systemctl("daemon-reload") is None or _systemctl("enable", UNIT) is None:
        _remove_unit(service)
        return None
    return service


def _remove_unit(service: Autostart) -> None:
    _systemctl("disable", "--now", UNIT)
    _unit_path().unlink(missing_ok=True)
    _systemctl("daemon-reload")
    for folder in service.made_folders:
        with suppress(OSError):  # The user has put something of their own there since.
            (Path.home() / folder).rmdir()
    if service.enabled_linger:
        _run("loginctl", "--no-ask-password", "disable-linger")


def _register_cron() -> Optional[Autostart]:
    others = _other_cron_lines()
    return Autostart(CRON) if others is not None and _write_crontab([*others, _CRON_LINE]) else None


def _other_cron_lines() -> Optional[list[str]]:
    """The user's own entries; None if they cannot be read, in which case they must not be written either."""
    listed = _attempt("crontab", "-l")
    if listed is None or (listed.returncode and not any(s in listed.stderr for s in ("no crontab", "No such file"))):
        return None
    return [line for line in listed.stdout.splitlines() if line != _CRON_LINE]


def _write_crontab(lines: list[str]) -> bool:
    done = _run("crontab", "-", stdin="\n".join(lines) + "\n") if lines else _run("crontab", "-r")
    return done is not None


def _systemctl(*arguments: str) -> Optional[str]:
    return _run("systemctl", "--user", *arguments)


def _run(*command: str, stdin: str = "") -> Optional[str]:
    """The command's output, or None if it is missing or fails."""
    done = _attempt(*command, stdin=stdin)
    return done.stdout if done and done.returncode == 0 else None


def _attempt(*command: str, stdin: str = "") -> Optional[subprocess.CompletedProcess[str]]:
    environment = {**os.environ, "LC_ALL": "C"}
    try:
        return subprocess.run(
            command, input=stdin, capture_output=True, errors="surrogateescape", timeout=_TIMEOUT_S, env=environment
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
