"""Puts `edgehaul_client` where the applications on the device can import it."""

from __future__ import annotations

import site
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

from edgehaul_core.endpoint import CLIENT_FILE

FOLDER = "client"
"""In the installation. It holds only the client, so that it can be put on any Python's path."""


def link_client(root: Path) -> None:
    """Link to the current version's client, from `FOLDER` and from site-packages. Only a broken link is replaced."""
    for folder in (root / FOLDER, _site_packages()):
        link = folder / CLIENT_FILE
        with suppress(OSError):
            if not (link.exists() or any(folder.glob("edgehaul-*.dist-info"))):
                folder.mkdir(parents=True, exist_ok=True)
                link.unlink(missing_ok=True)
                link.symlink_to(root / "current" / "code" / CLIENT_FILE)


def unlink_client(root: Path) -> None:
    """Remove the link from site-packages, with its compiled form and any folders that are then empty."""
    link = _site_packages() / CLIENT_FILE
    with suppress(OSError):
        if root in link.readlink().parents:
            link.unlink()
            for compiled in link.parent.glob(f"__pycache__/{link.stem}.*.pyc"):
                compiled.unlink()
            with suppress(OSError):
                (link.parent / "__pycache__").rmdir()
            for folder in () if _in_virtual_environment() else link.parents:
                folder.rmdir()


def _site_packages() -> Path:
    """A virtual environment usually ignores the user's own folder."""
    return Path(sysconfig.get_path("purelib") if _in_virtual_environment() else site.getusersitepackages())


def _in_virtual_environment() -> bool:
    return sys.prefix != sys.base_prefix
