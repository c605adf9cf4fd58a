"""The Python API's functions on toolchains."""

from __future__ import annotations

from edgehaul.common.progress import OnProgress, silent
from edgehaul.state.home import Home
from edgehaul.toolchains.environment import ToolchainEnvironment, ToolchainStatus
from edgehaul.toolchains.specs import TOOLCHAINS, spec_named


def install_toolchain(name: str, *, on_progress: OnProgress = silent) -> ToolchainStatus:
    """Install a converter under `EDGEHAUL_HOME`, unless it is there. This accepts its licence."""
    environment = _environment(name)
    environment.install(on_progress)
    return environment.status()


def list_toolchains() -> list[ToolchainStatus]:
    """Every converter that can be installed, and whether it is."""
    return [_environment(name).status() for name in TOOLCHAINS]


def remove_toolchain(name: str, *, on_progress: OnProgress = silent) -> ToolchainStatus:
    """Delete a converter, once no other process runs it. One that is not installed is no error."""
    environment = _environment(name)
    environment.remove(on_progress)
    return environment.status()


def _environment(name: str) -> ToolchainEnvironment:
    return ToolchainEnvironment(spec_named(name), Home.from_environment())
