"""Expands what `ssh -G` prints unexpanded: `~`, `%` tokens and `${VARIABLE}`."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Mapping
from pathlib import Path

from edgehaul_core.errors import ConfigError


def expand(text: str, tokens: Mapping[str, str], *, variables: bool = True) -> str:
    """Expand in one pass, as ssh does, so that a value is never expanded itself."""

    def value(found: re.Match[str]) -> str:
        known = {**tokens, "%": "%"}.get(found[1]) if found[0].startswith("%") else os.environ.get(found[2])
        if known is None:
            raise ConfigError(f"the SSH configuration has {text!r:.200}, in which {found[0]!r:.80} has no value")
        return known

    return re.sub(r"%(.?)|\$\{([^}\0]*)\}" if variables else r"%(.?)", value, text)


def expand_home(path: str) -> str:
    """Like ssh, take the home folder from the user's account and not from $HOME."""
    if not path.startswith("~"):
        return path
    user, slash, rest = path[1:].partition("/")
    try:
        return (pwd.getpwnam(user) if user else pwd.getpwuid(os.getuid())).pw_dir + slash + rest
    except (KeyError, ValueError) as error:
        raise ConfigError(f"the SSH configuration has {path!r:.200}, which starts with an unknown user") from error


def split_paths(line: str | None) -> tuple[Path, ...]:
    """ssh joins paths with spaces and quotes none, so a space ends a path only where an absolute one follows."""
    paths = [expand_home(path) for path in re.split(r" (?=[/~])", line)] if line else []
    for path in paths:
        if " " in path and any(map(os.path.isfile, path.split(" "))):
            raise ConfigError(
                f"the SSH configuration has {path!r:.200}, which may be one file or several",
                hint="Start the path of each file of host keys with / or ~.",
            )
    return tuple(map(Path, paths))
