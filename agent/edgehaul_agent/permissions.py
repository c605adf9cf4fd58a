"""What to tell a user whose agent may not open a file: the group to join, and how to make that take effect."""

from __future__ import annotations

import grp
import os
import pwd
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_GROUP_MAY_USE = stat.S_IRGRP | stat.S_IWGRP


def access_hint(paths: Iterable[Path]) -> str:
    """For device files that the agent may not read and write."""
    owned = (status for status in _statuses(paths) if status.st_mode & _GROUP_MAY_USE == _GROUP_MAY_USE)
    if groups := {_group_name(status.st_gid) for status in owned} - {"root"}:
        return join_group_hint(",".join(sorted(groups)))
    return f"Add a udev rule that gives those files the mode 0660 and a group of {_user_name()}, and reboot the device."


def join_group_hint(groups: str) -> str:
    """A lingering user manager outlives every login, and gives the agent the groups that it started with."""
    return (
        f"Run `sudo usermod -aG {groups} {_user_name()}` on the device, and reboot it. Restarting the agent is not "
        f"enough. If systemd runs the agent, `sudo systemctl restart user@{os.getuid()}.service` replaces the reboot, "
        "and restarts all of that user's services."
    )


def _statuses(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    for path in paths:
        with suppress(OSError):  # It may be a dangling link.
            yield path.stat()


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container may run a user that has no name.
        return "USER"


def _group_name(number: int) -> str:
    try:
        return grp.getgrgid(number).gr_name
    except KeyError:
        return str(number)
