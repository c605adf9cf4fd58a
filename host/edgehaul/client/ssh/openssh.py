"""Has OpenSSH resolve its own configuration, with `ssh -G`."""

from __future__ import annotations

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgehaul.common.addresses import HostPort
from edgehaul_core.errors import ConfigError, UnreachableError

HELPER_TIMEOUT_S = 30.0
"""The deadline for ssh, which may wait for DNS or a `Match exec`, and for the programs that check a host key."""


@dataclass(frozen=True)
class Target:
    """What would be on ssh's command line. `jumps` is the value of `-J`."""

    address: HostPort
    jumps: str | None = None


@dataclass(frozen=True)
class Settings:
    """Keywords in lower case, with their values in the order of ssh's output."""

    pairs: tuple[tuple[str, str], ...]

    @classmethod
    def parse(cls, printed: str) -> Settings:
        lines = (line.partition(" ") for line in printed.split("\n"))
        return cls(tuple((keyword.lower(), value) for keyword, _, value in lines))

    def all(self, keyword: str) -> list[str]:
        return [value for name, value in self.pairs if name == keyword]

    def text(self, keyword: str, default: str = "") -> str:
        return next(iter(self.all(keyword)), default)

    def optional(self, keyword: str) -> str | None:
        """Return None for a setting that is missing or `none`."""
        value = self.text(keyword)
        return None if value.lower() in ("", "none") else value

    def flag(self, keyword: str, *, default: bool = False) -> bool:
        return self.text(keyword, "yes" if default else "no") not in ("no", "false")

    def number(self, keyword: str) -> int | None:
        value = self.text(keyword)
        return int(value) if value.isdecimal() and len(value) <= 10 else None


def find_ssh() -> str | None:
    """Return OpenSSH's client, if this host has one that can run."""
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return None  # ssh refuses to start for a user with no account, as in a container run with `--user`.
    found = shutil.which("ssh")
    # Dropbear's client may be installed under this name, and has no -G.
    return None if found is None or Path(found).resolve().name.startswith(("dbclient", "dropbear")) else found


def ask_ssh(ssh: str, target: Target, config_file: Path | None) -> Settings:
    address = target.address
    given = {"-F": config_file and config_file.absolute(), "-l": address.user, "-p": address.port, "-J": target.jumps}
    options = [text for flag, value in given.items() if value for text in (flag, str(value))]
    # `LogLevel QUIET` would hide why ssh fails. ControlPath is set to learn %C, whose recipe depends on the version.
    done = run_helper([ssh, "-G", "-T", "-oLogLevel=ERROR", "-oControlPath=%C", *options, "--", address.host])
    if done.returncode == 0:
        return Settings.parse(done.stdout)
    if "Could not resolve host" in done.stderr:
        raise UnreachableError(f"SSH to {address} failed: {done.stderr}", hint="Check its name, and CanonicalDomains.")
    raise ConfigError(
        f"ssh rejects its configuration for {address}: {done.stderr or f'it ended with status {done.returncode}'}",
        hint="Correct the configuration until `ssh -G` accepts it.",
    )


def run_helper(command: Sequence[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Run a program to its end. The result's `stderr` is one short line."""
    # A pipe would stay open for as long as anything that a `Match exec` leaves in the background.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            status = subprocess.run(
                command, input=stdin.encode(), stdout=output, stderr=errors, timeout=HELPER_TIMEOUT_S, check=False
            ).returncode
        except subprocess.TimeoutExpired as error:
            raise UnreachableError(
                f"{command[0]} did not end within {HELPER_TIMEOUT_S:g} s",
                hint="Look in the SSH configuration for a slow `Match exec`, CanonicalDomains or KnownHostsCommand.",
            ) from error
        except OSError as error:
            raise ConfigError(f"{command[0]} cannot be run: {error.strerror}") from error
        output.seek(0)
        errors.seek(0)
        said = "; ".join(errors.read(1000).decode(errors="replace").strip().splitlines())
        return subprocess.CompletedProcess(command, status, os.fsdecode(output.read()), said)
