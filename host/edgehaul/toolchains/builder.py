"""Builds a toolchain's environment with uv."""

from __future__ import annotations

import configparser
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from edgehaul.common.progress import OnProgress, Progress
from edgehaul.toolchains.process import ToolProcess, running
from edgehaul.toolchains.specs import PackageSource, ToolchainSpec
from edgehaul_core.errors import InstallError, StorageError, TimedOutError
from edgehaul_core.text import printable

TIMEOUT_S = 3600
_NO_TELEMETRY = {"DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
_PROGRESS_WORDS = ("Downloading ", "Resolved ", "Prepared ", "Installed ")
_SOURCES_HINT = (
    "The host needs a package index that has these packages for its platform. Check the network and HTTPS_PROXY, or "
    "name a mirror with UV_DEFAULT_INDEX. With no network, set UV_OFFLINE=1 and UV_FIND_LINKS to a folder of wheels."
)


def run_variables(spec: ToolchainSpec, folder: Path) -> dict[str, str]:
    """The variables of a toolchain's process. Its caches and temporary files go to `folder`, not to the user's home."""
    places = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(folder))
    return {**os.environ, **_NO_TELEMETRY, **spec.variables, **places}


class EnvironmentBuilder:
    """Works in the empty `folder`, while the caller holds `lock`. All its steps share one deadline."""

    def __init__(self, spec: ToolchainSpec, folder: Path, lock: int, on_progress: OnProgress) -> None:
        self._spec, self._folder, self._lock, self._on_progress = spec, folder, lock, on_progress
        self._deadline_s = time.monotonic() + TIMEOUT_S
        self._step = f"installing the {spec.name} toolchain"

    def build(self) -> Path:
        """Return a working environment, which may be moved."""
        spec, environment = self._spec, self._folder / "environment"
        self._on_progress(Progress(f"{self._step} (licence: {spec.licence})"))
        made = self._uv("venv", "--relocatable", "--no-project", "--python", _python_for(spec), str(environment))
        if not made.succeeded:
            version = "{}.{}".format(*spec.newest_python or sys.version_info)
            raise self._failure(made, f"Install Python {version}, or let uv reach the network to fetch it.")
        python = environment / "bin/python"
        self._install_packages(python, spec.requirements, spec.sources)
        if spec.set_apart:
            apart = PackageSource(flags=("--no-deps", "--target", str(environment / "set-apart")))
            self._install_packages(python, spec.set_apart, (apart,))
        probe = self._run([python, "-I", "-c", spec.probe], run_variables(spec, self._folder))
        if not probe.succeeded:
            raise InstallError(
                f"the {spec.name} toolchain does not work on this host: {probe.last_words()}",
                hint="Install the system library that this names, or convert the model to ONNX on another machine.",
            )
        return environment

    def _install_packages(self, python: Path, requirements: Sequence[str], sources: Sequence[PackageSource]) -> None:
        links = [f"--find-links={link}" for link in pip_find_links()]
        command = ["pip", "install", "--python", str(python), "--only-binary", ":all:", *links]
        for source in sources:
            if source.note:
                self._on_progress(Progress(f"{self._step}: {source.note}"))
            done = self._uv(*command, *source.flags, *requirements, *source.requirements)
            if done.succeeded:
                return
            if _lacked_room(done):
                break
        raise self._failure(done, _SOURCES_HINT)

    def _uv(self, *arguments: str) -> ToolProcess:
        # The process runs in another folder, where the user's relative path would mean something else.
        links = ",".join(map(_absolute, filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))))
        variables = {**os.environ, **_NO_TELEMETRY, **({"UV_FIND_LINKS": links} if links else {})}
        return self._run([sys.executable, "-m", "uv", "--color", "never", *arguments], variables)

    def _run(self, command: list[str | Path], variables: dict[str, str]) -> ToolProcess:
        overdue = TimedOutError(
            f"{self._step} took over {TIMEOUT_S} s", hint="Try again: uv keeps the packages that it has fetched."
        )
        with running(command, self._folder, variables, self._lock) as process:
            for line in process.lines(self._deadline_s, overdue):
                if line.startswith(_PROGRESS_WORDS):
                    self._on_progress(Progress(self._step, detail=printable(line)))
        return process

    def _failure(self, last: ToolProcess, hint: str) -> InstallError | StorageError:
        _, found, cause = last.log.partition("error: ")
        cause = printable(" ".join(cause.split())[:600]) if found else last.last_words()
        message = f"the {self._spec.name} toolchain could not be installed: {cause}"
        if _lacked_room(last):
            return StorageError(
                message, hint="Free some space, or move EDGEHAUL_HOME and UV_CACHE_DIR to a larger disk."
            )
        return InstallError(message, hint=hint)


def _lacked_room(process: ToolProcess) -> bool:
    return "No space left on device" in process.log


def _python_for(spec: ToolchainSpec) -> str:
    """What to ask uv for. It downloads an interpreter if the host has none that fits."""
    if spec.newest_python is None:
        return os.environ.get("UV_PYTHON") or sys.executable
    major, minor = spec.newest_python
    return sys.executable if sys.version_info[:2] <= (major, minor) else f">=3.11,<{major}.{minor + 1}"


def pip_find_links() -> list[str]:
    """The folders and pages of wheels that pip is configured with. uv reads none of pip's settings."""
    settings = configparser.RawConfigParser()
    for file in _pip_files():
        try:
            settings.read(file, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            continue
    stated = (settings.get(section, "find-links", fallback="") for section in ("install", "global"))
    links = (os.environ.get("PIP_FIND_LINKS") or next(filter(None, stated), "")).split()
    # pip passes over a missing folder, and uv would fail.
    return [link for link in map(_absolute, links) if "://" in link or os.path.exists(link)]  # noqa: PTH110


def _pip_files() -> list[Path]:
    """In pip's order, in which a later file wins."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    folders = (Path("/etc/xdg/pip"), Path("/etc"), Path.home() / ".pip", user / "pip", Path(sys.prefix))
    return [*(folder / "pip.conf" for folder in folders), *([Path(named)] if named else [])]


def _absolute(link: str) -> str:
    return link if "://" in link else str(Path(os.path.expanduser(link)).absolute())  # noqa: PTH111
