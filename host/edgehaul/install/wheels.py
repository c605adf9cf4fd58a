"""Fetches the wheels of an install plan, for a platform that need not be the host's."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from edgehaul.install.platforms import InstallPlan, Platform
from edgehaul_core.errors import InstallError

_TIMEOUT_S = 1800.0
_UV = (sys.executable, "-m", "uv", "--quiet")


def fetch_wheels(plan: InstallPlan, work: Path) -> Path:
    """Unpack them in a new folder under `work`, and return that."""
    site, platform = work / "site", plan.platform
    site.mkdir()
    wheels_only = ["--python-version", platform.python, "--only-binary", ":all:", "--target", site.name]
    # If the platform has no wheels, the requirements are only pure-Python packages, so any platform works.
    uv = [*_UV, "pip", "install", "--python", sys.executable, "--python-platform", platform.wheel_tag or "linux"]
    if plan.requirements:
        (work / "reused.txt").write_text("\n".join(plan.reused))
        _run([*uv, *wheels_only, "--excludes", "reused.txt", *plan.requirements], work, platform)
    for library in plan.standalone:
        installer = _pip_for(tag) if (tag := platform.arm32_tag(library)) else uv
        _run([*installer, *wheels_only, "--no-deps", library.requirement], work, platform)
    return site


def _pip_for(tag: str) -> list[str]:
    """uv cannot install for 32-bit ARM, so it runs pip, with the sources that the user has set for uv."""
    sources = [f"--index-url={index}" for index in [os.environ.get("UV_DEFAULT_INDEX")] if index]
    sources += [f"--find-links={link}" for link in os.environ.get("UV_FIND_LINKS", "").split(",") if link]
    sources += ["--no-index"] * (os.environ.get("UV_OFFLINE", "").lower() in ("1", "true"))
    pip = [*_UV, "tool", "run", "--python", sys.executable, "pip", "install", "--quiet", "--no-input", "--no-compile"]
    return [*pip, "--disable-pip-version-check", "--upgrade", "--platform", tag, *sources]


def _run(command: list[str], work: Path, platform: Platform) -> None:
    try:
        done = subprocess.run(command, cwd=work, capture_output=True, text=True, timeout=_TIMEOUT_S)
    except subprocess.TimeoutExpired as error:
        raise InstallError(f"fetching wheels took over {_TIMEOUT_S:g} s") from error
    if done.returncode:
        raise InstallError(
            f"the wheels for {platform} could not be fetched: {' '.join(done.stderr.split())[:600]}",
            hint="This host needs a package index (UV_DEFAULT_INDEX picks one). If that Python is too new to have "
            "wheels, name another with --python.",
        )
